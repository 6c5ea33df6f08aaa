"""Runs a CPU bundle, on the kernels of `kernels/`."""
