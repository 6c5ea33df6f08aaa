"""Turns a step's candidates into sequences: greedy, sampled or by beams."""
