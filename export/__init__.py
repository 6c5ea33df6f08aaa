"""Builds ONNX graphs from a spec, and writes them with their weights as a bundle."""

# Raise it whenever the same checkpoint would give another bundle: it keys the export cache.
EXPORTER_VERSION = 7
