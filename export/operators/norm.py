"""NormV1: a layer norm or an RMS norm that no linear layer can take in."""

from octavo.export.operators.builder import Builder, Value


def norm_rows(
    g: Builder, x: Value, gain: Value | None, shift: Value | None, kind: str, epsilon: float
) -> Value:
    inputs, attributes = {"x": x, "gain": gain, "shift": shift}, {"norm": kind, "epsilon": epsilon}
    return g.call("NormV1", lambda *given, **how: [normalize(*given, **how)], inputs, attributes)[0]


def normalize(
    g: Builder, x: Value, gain: Value | None, shift: Value | None, norm: str, epsilon: float
) -> Value:
    if norm == "layer":
        x = g.Sub(x, g.ReduceMean(x, [1]))
    if norm != "none":
        x = g.Mul(x, g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [1]), epsilon))))
    if gain is not None:
        x = g.Mul(x, gain)
    return x if shift is None else g.Add(x, shift)
