"""The least time in which this machine could do a workload.

Each phase takes as long as its int8 products, or as its reads of weights and cache, whichever is
slower. The weights' bytes are the bundle's own, with their scales. Everything else is free,
attention's arithmetic included.
"""

import math
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from benchmarks.workloads import Workload
from octavo.engine.backends.cores import usable_cores
from octavo.export.store import BundleStore
from octavo.model import families
from octavo.model.checkpoint import Checkpoint
from octavo.model.hub import locate
from octavo.model.spec import Linear, Stack, weights_of

_CACHE_NUMBER_BYTES = 2
_FAR_PAST_ANY_CACHE = 10**9


class Lengths(NamedTuple):
    """Of one request, in tokens."""

    prompt: int
    answer: int


@dataclass
class Limit:
    """In seconds."""

    total: float = 0.0
    linear: float = 0.0  # if the cache cost nothing
    attention: float = 0.0  # if the weights cost nothing


@cache
def measure_peaks(kernels: str, size: int = _FAR_PAST_ANY_CACHE) -> tuple[float, float]:
    """Operations a second, and bytes a second for reading `size` bytes again and again."""
    flags = ["-O2", "-pthread", "-mavx2" if kernels == "avx2" else "-march=native"]
    with tempfile.TemporaryDirectory() as folder:
        program, source = f"{folder}/peaks", Path(__file__).with_name("peaks.cc")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        printed = subprocess.check_output([program, str(usable_cores()), str(size)])
    operations, reading = map(float, printed.split())
    return operations, reading


def limit_of(workload: Workload, requests: Sequence[Lengths]) -> Limit:
    spec = families.describe(Checkpoint(locate(workload.model)))
    decoder, limit = spec.decoder, Limit()
    head = math.prod(spec.head.weight.shape) if isinstance(spec.head, Linear) else 0
    each_prompt_token = _weights(spec.stacks[0])
    each_step = token_bytes = 0
    if decoder:
        cross_attentions = [
            layer.cross_attention for layer in decoder.layers if layer.cross_attention
        ]
        of_sources = _matrix_sizes(tuple((cross.key, cross.value) for cross in cross_attentions))
        each_prompt_token += of_sources
        each_step = _weights(decoder) - of_sources + head
        heads = decoder.heads
        token_bytes = 2 * len(decoder.layers) * heads.kv_count * heads.size * _CACHE_NUMBER_BYTES
    bundle = BundleStore().bundle_of(workload.model, "cpu", workload.precision)
    step_bytes = _linear_bytes(bundle / "decoder.onnx") if decoder else 0
    prompt_bytes = _linear_bytes(bundle / "encoder.onnx") if spec.encoder else step_bytes
    operations, reading = measure_peaks(workload.kernels, step_bytes or prompt_bytes)

    def add_phase(products: int, weight_bytes: int, cache_bytes: int) -> None:
        multiplying = 2 * products / operations
        limit.total += max(multiplying, (weight_bytes + cache_bytes) / reading)
        limit.linear += max(multiplying, weight_bytes / reading)
        limit.attention += cache_bytes / reading

    for batch in [[request] for request in requests] if workload.one_at_a_time else [requests]:
        add_phase(each_prompt_token * sum(prompt for prompt, _ in batch), prompt_bytes, 0)
        for step in range(max(answer for _, answer in batch)):
            prompts = [prompt for prompt, answer in batch if answer > step]
            # A request's beams share its prompt and, at best, all of their past.
            cached = sum(prompts) + step * len(prompts)
            add_phase(each_step * len(prompts) * workload.beams, step_bytes, cached * token_bytes)
    return limit


def _linear_bytes(graph: Path) -> int:
    layers = [node for node in ir.load(graph).graph if node.op_type == "LinearV2"]
    constants = {value.const_value for node in layers for value in node.inputs if value}
    return sum(tensor.nbytes for tensor in constants if tensor is not None)


def _weights(stack: Stack) -> int:
    return _matrix_sizes(stack.layers)


def _matrix_sizes(part: object) -> int:
    return sum(math.prod(weight.shape) for weight in weights_of(part) if len(weight.shape) == 2)
