"""Decides which tokens run in a step, and in which pages. It knows no model."""
