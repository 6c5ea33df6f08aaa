"""Runs a bundle's graphs in ONNX Runtime. `opening.open_backend` is the one entrance."""
