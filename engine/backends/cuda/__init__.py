"""Runs a CUDA bundle. Weights and cache stay on the GPU; a step moves only small integers."""
