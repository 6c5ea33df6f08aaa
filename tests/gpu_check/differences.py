"""Finds the first tensor on which a device and the CPU's emulation of it disagree."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from gpu_check.driving import open_bundle
from octavo.engine.backends.opening import open_backend
from octavo.engine.step import Packer, Step, ints
from support.emulation import StrictGpu

_PREFIX = "tap:"
# Rounding errors grow from layer to layer, so a fault is a jump above the worst so far.
_JUMP = 4
_FLOORS = {"fp16": 20 * 2**-11, "bf16": 20 * 2**-8, "int4": 20 * 2**-11}


class _Tensor(NamedTuple):
    graph: str
    node: str
    operator: str
    name: str
    values: np.ndarray


def first_difference(folder, mode, gpu, keys):
    """Both run the same steps. Nothing is replayed, since a replay shows no tensor within it."""
    bundle, mode = open_bundle(folder), mode._replace(replays=False)
    floor, worst, compared = _FLOORS[bundle.manifest.precision], 0.0, 0
    record = {"bundle": bundle.manifest.precision, "mode": str(mode)}
    # Beside the bundle, since a link cannot cross file systems.
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        os.link(folder / "weights.bin", Path(scratch) / "weights.bin")
        ours, theirs = (
            _tensors_by_step(bundle, device, mode, keys, Path(scratch))
            for device in (gpu, StrictGpu(True))
        )
        for (step, found), (_, expected) in zip(ours, theirs, strict=True):
            for actual, wanted in zip(found, expected, strict=True):
                error, tolerance = _error(actual.values, wanted.values), floor + _JUMP * worst
                if not error <= tolerance:
                    graph, node, operator, name, _ = actual
                    summary = f"{node} of {graph} is {error:.3g} off in {step} ({record['bundle']})"
                    record |= {"graph": graph, "node": node, "operator": operator, "tensor": name}
                    record |= {"step": step, "relative_error": error, "tolerance": tolerance}
                    return record | {"shape": actual.values.shape, "summary": summary}
                worst, compared = max(worst, error), compared + 1
    summary = f"{compared} tensors agree within {worst:.2g} without replay: suspect that, or export"
    return record | {"summary": summary}


def _error(actual, wanted):
    """The norm of the difference, as a share of the tensor's."""
    if actual.shape != wanted.shape:
        return np.inf
    finite = np.isfinite(wanted)
    if not np.array_equal(actual[~finite], wanted[~finite], equal_nan=True):
        return np.inf
    actual, wanted = actual[finite].astype(np.float64), wanted[finite].astype(np.float64)
    return float(np.linalg.norm(actual - wanted) / max(np.linalg.norm(wanted), 1e-6))


def _tensors_by_step(bundle, device, mode, keys, scratch):
    seen = _tap(device, scratch)
    backend = open_backend(bundle, device, mode)
    if bundle.manifest.cache:
        backend.reserve(12)
    for name, step in _steps(bundle.manifest, backend.limits, keys):
        seen.clear()
        backend.submit(step)
        backend.collect()
        yield name, seen
    backend.close()


def _tap(device, scratch):
    """Returns a list, to which every run on the device adds each tensor that it computed."""
    seen, open_graph = [], device.open

    def open_tapped(graph, *arguments, **options):
        taps = _write_tapped(graph, scratch / graph.name)
        session = open_graph(scratch / graph.name, *arguments, **options)
        run, own = session.run_with_iobinding, session.get_outputs()

        def run_tapped(binding, *arguments):
            for _, _, name in taps:
                binding.bind_output(_PREFIX + name, device.kind, device.index)
            run(binding, *arguments)
            outputs = binding.get_outputs()  # in the order of their first binding
            for tap, output in zip(taps, outputs[len(outputs) - len(taps) :], strict=True):
                values = np.empty(output.shape(), np.float32)
                if values.size:
                    device.download(output.data_ptr(), values)
                seen.append(_Tensor(graph.name, *tap, values))

        session.run_with_iobinding = run_tapped
        session.get_outputs = lambda: [each for each in own if not each.name.startswith(_PREFIX)]
        return session

    device.open = open_tapped
    return seen


def _write_tapped(source, target):
    """Makes an fp32 output of every tensor that depends on an input. Returns where each is from."""
    model, taps = ir.load(source), []
    graph = model.graph
    varying = set(graph.inputs)
    for node in list(graph):
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        for value in node.outputs:
            if value.uses() or value.is_graph_output():
                name = _PREFIX + value.name
                copy = ir.val(name, ir.DataType.FLOAT)
                cast = ir.node("Cast", [value], {"to": copy.dtype}, outputs=[copy], name=name)
                graph.insert_after(node, cast)
                graph.outputs.append(copy)
                taps.append((node.name, node.op_type, value.name))
    target.write_bytes(ir.to_proto(model).SerializeToString())
    return taps


def _steps(manifest, limits, keys):
    """Few tokens, since every tensor is kept. The first sequence's pages start at 0."""
    random = np.random.default_rng(0)

    def packed(*sequences):
        packer = Packer()
        for count, length, pages in sequences:
            ids = random.integers(4, manifest.vocabulary_size, count).tolist()
            packer.add(ids, length, pages[: limits.pages_for(length)])
        return packer.packed()

    if manifest.task:
        sources = packed((21, 21, ()), (5, 5, ()))
        yield "an encoding", Step(sources=sources, source_types=ints([0] * 26))
        return

    def step(*targets, **others):
        if manifest.max_source_tokens:
            cross = (targets[0][0], 19, (6, 7)), (targets[1][0], 7, (8,))
            others["cross_attention"] = packed(*cross)
        rows = targets[0][0] - 1, targets[0][0] + targets[1][0] - 1
        return Step(targets=packed(*targets), rows=ints(rows), **others)

    sources = [(19, 19, (6, 7)), (7, 7, (8,))] if manifest.max_source_tokens else []
    yield "a prefill", step((21, 21, (0, 1)), (5, 5, (2,)), sources=packed(*sources))
    yield "a decode step", step((1, 22, (0, 1)), (1, 6, (3,)), copies=ints([2, 3, 5])[None])
    keys = min(keys, manifest.context_length)
    repeated = (0,) * (limits.pages_for(keys) - 1)  # a long past, with no long prefill
    yield "a long decode step", step((1, keys, (*repeated, 4)), (1, 7, (3,)))
