"""Measures what protecting spans, terms and formats keeps, and what it costs."""
