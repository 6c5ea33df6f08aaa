"""`make gpu-check`: proves the CUDA path on a real GPU. See docs/gpu.md."""
