"""A GPU's stand-in that also runs the fused graphs, and holds a backend to the rules of replay."""

import numpy as np
import onnx_ir as ir

from octavo.export.operators.builder import INT64, Builder
from octavo.export.operators.cache import rotate
from octavo.export.verify.emulation import EmulatedGpu


def paged_attention(
    g,
    query,
    key,
    value,
    keys,
    values,
    offsets,
    past,
    table,
    cos,
    sin,
    slots,
    q_gain,
    k_gain,
    bounds,
    *,
    size,
    page,
    num_heads,
    kv_num_heads,
    scale,
    local_window_size=-1,
    do_rotary=0,
    softcap=0,
    qk_norm_epsilon=1e-6,
):
    """com.microsoft.PagedAttention, from its schema. Work beyond the bounds is dropped silently."""
    offsets, past, table, bounds = (g.Cast(x, to=INT64) for x in (offsets, past, table, bounds))
    if key is None:
        ends = [0, num_heads * size, (num_heads + kv_num_heads) * size, 2**31]
        query, key, value = (g.columns(query, *ends[i : i + 2]) for i in range(3))
    query, key, value = (g.Reshape(x, [0, -1, size]) for x in (query, key, value))
    token = g.Range(0, g.Squeeze(g.Shape(query, end=1)), 1)
    begun = g.Cast(g.GreaterOrEqual(g.Unsqueeze(token, [1]), g.columns(offsets, 1)), to=INT64)
    sequence = g.ReduceSum(begun, [1], keepdims=0)
    nth = g.Sub(token, g.Gather(offsets, sequence))
    position, pages = g.Add(g.Gather(past, sequence), nth), g.Gather(table, sequence)
    if q_gain is not None:
        query = g.RMSNormalization(query, q_gain, epsilon=qk_norm_epsilon)
        key = g.RMSNormalization(key, k_gain, epsilon=qk_norm_epsilon)
    if do_rotary:
        rotation = g.Concat(g.Gather(cos, position), g.Gather(sin, position), axis=1)
        query, key = rotate(g, query, rotation, size), rotate(g, key, rotation, size)

    if slots is None:
        own_page = g.GatherElements(pages, g.Unsqueeze(g.Div(position, page), [1]), axis=1)
        slots = g.Add(g.Mul(g.Squeeze(own_page, [1]), page), g.Mod(position, page))
    writes = g.GreaterOrEqual(slots := g.Cast(slots, to=INT64), 0)
    slots = g.Unsqueeze(g.Compress(slots, writes), [1])
    places = g.Concat(g.Div(slots, page), g.Mod(slots, page), axis=1)
    keys = g.ScatterND(keys, places, g.Compress(key, writes, axis=0))
    values = g.ScatterND(values, places, g.Compress(value, writes, axis=0))

    kv_head_of = [head // (num_heads // kv_num_heads) for head in range(num_heads)]
    seen = [
        g.Gather(g.Reshape(g.Gather(cache, pages), [0, -1, kv_num_heads, size]), kv_head_of, axis=2)
        for cache in (keys, values)
    ]
    key_position = g.Range(0, g.Squeeze(g.Shape(seen[0], start=1, end=2)), 1)
    back = g.Sub(g.Reshape(position, [-1, 1, 1]), key_position)
    visible = g.And(g.GreaterOrEqual(back, 0), g.Less(key_position, g.Gather(bounds, 1)))
    visible = g.And(visible, g.Reshape(g.Less(nth, g.Gather(bounds, 0)), [-1, 1, 1]))
    if local_window_size > 0:
        visible = g.And(visible, g.Less(back, local_window_size))
    scores = g.Mul(g.Einsum(query, seen[0], equation="thd,tkhd->thk"), scale)
    if softcap:
        scores = g.Mul(g.Tanh(g.Div(scores, softcap)), softcap)
    weights = g.Softmax(g.Where(visible, scores, -1e30), axis=2)
    return g.Reshape(g.Einsum(weights, seen[1], equation="thk,tkhd->thd"), [0, -1]), keys, values


def inline_paged_attention(graph):
    g = Builder(iter(range(10**6, 10**7)))
    _, page, _, size = next((x.shape for x in graph.inputs if x.name == "keys.0"), [None] * 4)
    for node in [node for node in graph if node.op_type == "PagedAttention"]:
        assert not any(node.inputs[index] for index in (11, 14, 15))
        inputs = [*node.inputs[:11], *node.inputs[12:14], node.inputs[16]]
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        results = paged_attention(g, *inputs, size=size, page=page, **attributes)
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], g._nodes, node.outputs, results[: len(node.outputs)]
        )
        g._nodes = []


class RecordedBinding:
    def __init__(self, binding):
        self.binding, self.on_device, self.on_host = binding, {}, {}

    def bind_input(self, name, *place):
        self.on_device[name] = place
        self.binding.bind_input(name, *place)

    def bind_output(self, name, *place):
        self.on_device[name] = place
        self.binding.bind_output(name, *place)

    def bind_cpu_input(self, name, array):
        self.on_host[name] = array.copy()
        self.binding.bind_cpu_input(name, self.on_host[name])

    def state(self):
        return dict(self.on_device), {name: array.tolist() for name, array in self.on_host.items()}


class StrictGpu(EmulatedGpu):
    """As on a GPU, a replay sees the addresses, shapes and host inputs of its capture."""

    def __init__(self, rounds=False):
        super().__init__(rounds)
        self.replays = 0

    def model(self, graph):
        model = super().model(graph)
        inline_paged_attention(model.graph)
        return model

    def open(self, graph):
        session = super().open(graph)
        new_binding = session.io_binding
        session.io_binding = lambda: RecordedBinding(new_binding())
        return session

    def run(self, session, binding):
        if {"offsets", "tokens"} <= binding.on_device.keys():  # or a GPU would run out of bounds
            *_, shape, address = binding.on_device["offsets"]
            EmulatedGpu.download(self, address, offsets := np.empty(shape, np.int32))
            assert offsets[-1] == binding.on_device["tokens"][3][0]
        super().run(session, binding.binding)

    def capture(self, session, binding):
        return session, binding, binding.state()

    def replay(self, captured):
        session, binding, state = captured
        assert binding.state() == state
        for *_, address in binding.on_device.values():  # none of it has been freed
            assert any(0 <= address - start <= len(held) for start, held in self._memory.items())
        self.replays += 1
        self.run(session, binding)
