"""Octavo's operators. Each function body here is the operator's definition, its fallback in a
stock ONNX Runtime, and the oracle for its kernel. A released operator never changes."""
