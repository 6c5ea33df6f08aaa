"""Trains the 2017 Transformer on parallel text. See docs/training.md."""
