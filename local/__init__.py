"""Octavo's client for models that run on this machine, with no server to start."""

from octavo.local._client import LocalClient
from octavo.local._errors import LoadError

__all__ = ["LoadError", "LocalClient"]
