"""Rewrites a CUDA bundle's graph to compute in fp32, so that a CPU can run it."""

from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from octavo.export.operators.builder import FLOAT

PEAK = "peak"
_NARROW = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def widen(graph_file: Path, rounds: bool) -> ir.Model:
    """Adds the output `PEAK`: the largest magnitude in any tensor that the GPU holds in 16 bits.

    With `rounds`, each such tensor is rounded as it would be there, which shows the error to
    expect and turns an overflow into infinity.
    """
    model = ir.load(graph_file)
    graph = model.graph
    _expand_swiglu(graph)
    narrow = {value: value.dtype for value in graph.inputs if value.dtype in _NARROW}
    for value in (*graph.inputs, *graph.outputs):
        if value.dtype in _NARROW:
            value.type = ir.TensorType(FLOAT)

    nodes = list(graph)
    start = ir.node("Constant", [], {"value_float": 0.0})
    graph.insert_before(nodes[0], start)

    def derive(op_type: str, value: ir.Value, **attributes: int) -> ir.Value:
        node = ir.node(op_type, [value], attributes)
        graph.insert_after(value.producer() or start, node)
        return node.outputs[0]

    def reroute(value: ir.Value, uses: list[tuple[ir.Node, int]]) -> None:
        for user, index in uses:
            user.replace_input_with(index, value)

    for value in graph.initializers.values():
        if value.dtype in _NARROW:
            uses: list[tuple[ir.Node, int]] = list(value.uses())
            narrow[wide := derive("Cast", value, to=FLOAT)] = value.dtype
            reroute(wide, uses)

    peaks = [start.outputs[0]]
    for node in nodes:
        dtype = next((narrow[value] for value in node.inputs if value in narrow), None)
        if node.op_type == "Cast":
            dtype = ir.DataType(node.attributes["to"].as_int())
            if dtype in _NARROW:
                node.attributes["to"] = ir.AttrInt64("to", FLOAT)
        if dtype not in _NARROW:
            continue
        narrow |= dict.fromkeys(node.outputs, dtype)
        for value in node.outputs:
            if value in graph.outputs or not value.uses():  # the cache is seen on its way in
                continue
            uses = list(value.uses())
            peaks.append(derive("ReduceMax", derive("Abs", value), keepdims=0))
            if rounds:
                narrow[wide := derive("Cast", derive("Cast", value, to=dtype), to=FLOAT)] = dtype
                reroute(wide, uses)
    graph.append(ir.node("Max", peaks, outputs=[ir.val(PEAK, FLOAT, [])]))
    graph.outputs.append(graph[-1].outputs[0])
    NameFixPass()(model)
    return model


def _expand_swiglu(graph: ir.Graph) -> None:
    """The CPU has no kernel for it."""
    for node in [node for node in graph if node.op_type == "SwiGLU"]:
        split = ir.node("Split", node.inputs, {"axis": 1, "num_outputs": 2}, num_outputs=2)
        gates, gated = split.outputs
        sigmoid = ir.node("Sigmoid", [gates])
        silu = ir.node("Mul", [gates, sigmoid.outputs[0]])
        product = ir.node("Mul", [silu.outputs[0], gated])
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], [split, sigmoid, silu, product], node.outputs, product.outputs
        )
