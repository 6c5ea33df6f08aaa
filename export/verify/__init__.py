"""Holds a new bundle to the fp32 model's answers, before it is moved into place."""
