"""Writes the folder of a release. It runs with that release first on the import path."""
