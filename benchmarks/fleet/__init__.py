"""Measures a server whose models and keys change while it serves."""
