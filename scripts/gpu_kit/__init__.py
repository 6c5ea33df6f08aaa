"""`make gpu-kit`: Octavo for a GPU host with no network. docs/offline.md describes it.

The modules that `assemble.INSTALLER` names run on that host, so they import only the standard
library and each other.
"""
