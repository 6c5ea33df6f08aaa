"""Batches jobs into steps, has a backend run them, and turns the results into sequences."""
