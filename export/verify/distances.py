"""How far a bundle's outputs are from fp32's, in terms that suit its task."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from octavo.engine.backends.probe import Rows, log_softmax
from octavo.model.manifest import EncoderTask, Manifest

MOST_DIVERGENCE = 0.02
# Labels that are nearly tied flip at far less. This keeps about 99 in 100, and unlike a count of
# flips it can be told from a few lines.
_MOST_LABEL_DIVERGENCE = 0.0005
_MOST_ANSWER_DIVERGENCE = 0.0002  # a choice among all the tokens is more often nearly tied
_LEAST_COSINE = 0.995
# Four bits always cost something that shows. These tell that from a model that they have broken.
MOST_INT4_DIVERGENCE = 0.3
_MOST_INT4_LABEL_DIVERGENCE = 0.05
_LEAST_INT4_COSINE = 0.95


class Distance(NamedTuple):
    value: float
    description: str
    is_close: bool
    limit: float = 0.0  # on the figure in the description


def measure_distance(manifest: Manifest, pairs: Iterable[tuple[Rows, Rows]]) -> Distance:
    """Each pair is a sample's fp32 outputs and the bundle's."""
    task, is_int4 = manifest.task, manifest.precision == "int4"
    if task and task.name == "embed":
        cosine = float(
            np.min([(a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs])
        )
        least = _LEAST_INT4_COSINE if is_int4 else _LEAST_COSINE
        description = f"lowest cosine with fp32: {cosine:.4f}"
        return Distance(max(1 - cosine, 0), description, cosine > least, least)
    divergences, agreements = [], []
    for pair in pairs:
        expected, actual = (_as_logprobs(task, outputs) for outputs in pair)
        divergences += (np.exp(expected) * (expected - actual)).sum(axis=1).tolist()
        agreements += (expected.argmax(axis=1) == actual.argmax(axis=1)).tolist()
    value = max(float(np.mean(divergences)), 0)
    description = f"mean KL divergence from fp32: {value:.2g}"
    description += f", with {np.mean(agreements):.1%} of choices equal"
    most = _most_divergence(task, is_int4)
    return Distance(value, description, value < most, most)


def with_fills(
    distance: Distance, manifest: Manifest, pairs: Iterable[tuple[Rows, Rows]]
) -> Distance:
    """Adds a masked model's choice of tokens, which is held to what a model that generates is."""
    fills = measure_distance(manifest.model_copy(update={"task": None}), pairs)
    return Distance(
        distance.value if math.isfinite(fills.value) else fills.value,
        f"{distance.description}; for masks, {fills.description}",
        distance.is_close and fills.is_close,
        fills.limit if distance.is_close else distance.limit,
    )


def _most_divergence(task: EncoderTask | None, is_int4: bool) -> float:
    if is_int4:
        return _MOST_INT4_LABEL_DIVERGENCE if task else MOST_INT4_DIVERGENCE
    if not task:
        return MOST_DIVERGENCE
    return _MOST_ANSWER_DIVERGENCE if task.name == "answer" else _MOST_LABEL_DIVERGENCE


def _as_logprobs(task: EncoderTask | None, outputs: Rows) -> Rows:
    """A row for each choice that the model makes."""
    if not task:
        return outputs
    if task.name == "answer":  # where it starts, and where it ends
        return log_softmax(outputs.T)
    if task.scoring == "softmax":
        return log_softmax(outputs)
    return log_softmax(np.stack([np.zeros_like(outputs).ravel(), outputs.ravel()], axis=1))
