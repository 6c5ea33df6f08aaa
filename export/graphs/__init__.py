"""Wires a spec into ONNX graphs, for each device."""
