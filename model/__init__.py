"""Checkpoints, the neutral spec that families map them onto, and the manifest of a bundle."""
