"""File formats. Each finds the text that a reader sees, and writes a translation in its place."""
