"""Recordings: their samples, the windows that a model hears, and the segments that it writes."""
