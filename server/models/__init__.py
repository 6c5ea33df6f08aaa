"""Finds, loads and holds the models that are served."""
