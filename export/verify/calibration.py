"""Learns what each linear layer is given, from a draft whose graphs also output those inputs."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from octavo.engine.backends.devices import Cpu
from octavo.engine.backends.probe import fills_of, outputs_of
from octavo.engine.backends.sessions import open_session, ort
from octavo.export.operators.balancing import Calibration, InputStatistics
from octavo.export.operators.builder import FLOAT
from octavo.export.verify.moments import Moments
from octavo.export.verify.samples import encode_sample, make_samples, masked, open_for_samples
from octavo.model.bundle import Bundle


def calibration_lines() -> list[str]:
    """None is among those that a bundle is measured on."""
    return (
        files("octavo.export.verify")
        .joinpath("calibration_text.txt")
        .read_text("utf-8")
        .splitlines()
    )


def calibrate(draft: Bundle, on_progress: Callable[[float], None]) -> Calibration:
    """It adds files to the draft's folder."""
    lines = [line for line in calibration_lines() if _can_encode(draft, line)]
    samples = make_samples(lines, draft, open_for_samples(draft, Cpu()))
    moments: dict[str, Moments] = {}
    watched = Cpu(open_graph=lambda graph, options: _WatchedSession(graph, options, moments))
    backend = open_for_samples(draft, watched)
    for done, sample in enumerate(samples):
        on_progress(done / len(samples))
        outputs_of(backend, draft.manifest, *sample)
    learned = _statistics(moments)
    if (mask := draft.manifest.mask_token) is not None:
        for tokens, _ in samples:
            fills_of(backend, *masked(tokens, mask))
    return _statistics(moments) | learned  # masked text teaches only the head that reads it


def _statistics(moments: dict[str, Moments]) -> dict[str, InputStatistics]:
    return {name: each.statistics() for name, each in moments.items() if each.weight}


def _can_encode(bundle: Bundle, line: str) -> bool:
    """A tokenizer with no unknown token may know only its own language."""
    try:
        encode_sample(line, bundle)
    except Exception:  # the tokenizers library raises nothing narrower
        return False
    return True


class _WatchedSession:
    """As much of a session as the CPU backends use."""

    def __init__(
        self, graph: Path, options: ort.SessionOptions, moments: dict[str, Moments]
    ) -> None:
        model = ir.load(graph)
        self._own = [value.name for value in model.graph.outputs]
        self._watched: dict[str, Moments] = {}
        for node in [node for node in model.graph if node.op_type == "LinearV2"]:
            x, weight = node.inputs[:2]
            assert weight and weight.name
            layer, output = weight.name.rpartition("/")[0], f"input of {node.name}"
            norm, epsilon = (
                node.attributes["norm"].as_string(),
                node.attributes["epsilon"].as_float(),
            )
            self._watched[output] = moments.setdefault(layer, Moments(norm, epsilon))
            copy = ir.node("Identity", [x], outputs=[ir.val(output, FLOAT)])
            model.graph.insert_after(node, copy)
            model.graph.outputs.append(copy.outputs[0])
        path = graph.with_suffix(".watched.onnx")
        path.write_bytes(ir.to_proto(model).SerializeToString())
        self._session = open_session(path, options)
        self.get_inputs = self._session.get_inputs

    def run(self, names: None, feeds: dict[str, NDArray[Any]]) -> list[NDArray[np.float32]]:
        outputs: list[NDArray[np.float32]] = self._session.run([*self._watched, *self._own], feeds)
        self._record(outputs)
        return outputs[len(self._watched) :]

    def io_binding(self) -> ort.IOBinding:
        return self._bind(self._session.io_binding())  # outputs keep the order of their binding

    def run_with_iobinding(self, binding: ort.IOBinding) -> None:
        self._session.run_with_iobinding(self._bind(binding))  # again, or they keep their shapes
        self._record([value.numpy() for value in binding.get_outputs()[: len(self._watched)]])

    def _bind(self, binding: ort.IOBinding) -> ort.IOBinding:
        for name in self._watched:
            binding.bind_output(name)
        return binding

    def _record(self, outputs: list[NDArray[np.float32]]) -> None:
        for moments, rows in zip(self._watched.values(), outputs, strict=False):
            moments.add(rows)
