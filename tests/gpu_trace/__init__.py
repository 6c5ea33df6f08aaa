"""`make gpu-trace`: what a step asks of CUDA, seen on stand-in libraries. See docs/gpu.md."""
