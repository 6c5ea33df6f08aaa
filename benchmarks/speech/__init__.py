"""Measures speech: its errors, its memory, and what it costs a neighbour."""
