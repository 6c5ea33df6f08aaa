"""Decides what runs in each step, and turns the step's candidates into sequences."""
