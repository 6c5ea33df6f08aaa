"""Proves on a GPU what the probe leaves out: batches, page copies and the choice of tokens."""

import numpy as np
from numpy.typing import ArrayLike

from octavo.engine.backend import Backend
from octavo.engine.backends.probe import Rows, log_softmax, source_of
from octavo.engine.sources import Source
from octavo.engine.step import Packer, RowSettings, Selection, Step, ints
from octavo.model.bundle import Bundle
from octavo.model.errors import BundleError
from octavo.model.manifest import Manifest, Probe

_SEQUENCES = 3  # which is no replay size, so there is padding too
_MASKED_TOKENS = 4


def pages_needed(manifest: Manifest) -> int:
    assert manifest.probe
    size = manifest.layout.page_size
    longest = max(len(source_of(manifest, manifest.probe.source)), len(manifest.probe.tokens))
    return (1 + _SEQUENCES) * -(-longest // size)


def run_self_test(backend: Backend, bundle: Bundle) -> None:
    probe = bundle.manifest.probe
    assert probe
    prompts, decode = _steps(backend, probe, source_of(bundle.manifest, probe.source))
    alike = _logits(backend, prompts).reshape(_SEQUENCES - 1, len(probe.tokens), -1)
    for logits in alike:
        actual = log_softmax(logits).ravel()[list(probe.indices)]
        _compare(probe, "a batch of prompts", np.abs(actual - probe.values).mean(), 0)

    _logits(backend, decode)  # where it replays, the first run is the one that is captured
    logits, expected = _logits(backend, decode), log_softmax(alike[0, -1])
    likely = np.argsort(-expected)[:16]
    differences = log_softmax(logits)[:, likely] - expected[likely]
    # Rounding the best logit moves all the others, and both sides have the device's rounding.
    distances = np.abs(differences - differences.mean(axis=1, keepdims=True)).mean(axis=1) / 2
    _compare(probe, "a batch of decoding rows", distances[:-1], 0)
    _compare(probe, "a copied page", distances[-1], 0)
    for temperature in (0.0, 0.0, 1.0, 1.0):
        _test_selection(backend, bundle, decode, logits, temperature)
    for _ in range(2 * (bundle.manifest.selection_version > 1)):
        _test_given_tokens_and_biases(backend, bundle, decode, logits)
    for _ in range(2 * bool(bundle.manifest.speech)):
        _test_ranges(backend, bundle, decode, logits)


def _steps(backend: Backend, probe: Probe, source: Source) -> tuple[Step, Step]:
    """The probe's input twice. Then its last token again for both, and for a copy of the first."""
    width = backend.limits.pages_for(max(len(source), len(probe.tokens)))
    source_pages, *tables = (range(n * width, (n + 1) * width) for n in range(1 + _SEQUENCES))
    length, size = len(probe.tokens), backend.limits.page_size

    def step(tokens: tuple[int, ...], count: int) -> Step:
        targets, cross_attention = Packer(), Packer()
        for pages in tables[:count]:
            targets.add(tokens, length, pages)
            if source:
                cross_attention.add(tokens, len(source), source_pages)
        rows = ints(range(len(targets.tokens)))
        return Step(targets=targets.packed(), cross_attention=cross_attention.packed(), rows=rows)

    sources = Packer()
    if source:
        sources.add(source, len(source), source_pages)
    copies = [
        (tables[0][page], tables[-1][page], min(size, length - page * size))
        for page in range(backend.limits.pages_for(length))
    ]
    return (
        step(probe.tokens, _SEQUENCES - 1)._replace(sources=sources.packed()),
        step(probe.tokens[-1:], _SEQUENCES)._replace(copies=np.array(copies, np.int32)),
    )


def _test_selection(
    backend: Backend, bundle: Bundle, step: Step, logits: Rows, temperature: float
) -> None:
    """A plain row, one whose best token is banned, and a masked one that may be sampled."""
    probe = bundle.manifest.probe
    assert probe
    allowed = np.flatnonzero(bundle.allowed_tokens)
    ranked = allowed[np.argsort(-logits[:, allowed], axis=1, kind="stable")]
    # Tokens whose logits tie could come in either order.
    _, distinct = np.unique(-logits[2, ranked[2]], return_index=True)
    masked = np.sort(ranked[2, distinct[1 : 1 + _MASKED_TOKENS] if len(distinct) > 1 else [0]])
    mask = np.zeros(logits.shape[1], np.uint8)
    mask[masked] = 1
    # Top-k keeps the best two, and the draw falls in the middle of the second's share.
    best = masked[np.argsort(-logits[2, masked])][:2]
    shares = np.exp(log_softmax(logits[2, best]))
    uniform = float(shares[-1] / 2 + shares[best < best[-1]].sum())
    drawn = best[-1] if temperature and shares[-1] > 1e-3 else best[0]
    last = RowSettings(temperature=temperature * (drawn != best[0]), top_k=2, uniform=uniform)
    selection = Selection.of(
        settings=(RowSettings(), RowSettings(), last),
        banned=((1, frozenset({int(ranked[1, 0])})),),
        masks=((2, mask.tobytes()),),
    )
    backend.submit(step._replace(selection=selection))
    choices, rows = backend.collect().choices, np.arange(_SEQUENCES)
    tokens, logprobs = choices.tokens[:, 0], log_softmax(logits)
    what = "sampling" if temperature else "the choice of tokens"
    _compare(probe, what, tokens[2], drawn)
    _compare(probe, what, int(tokens[1] == ranked[1, 0]), 0)
    expected = logprobs[rows, [ranked[0, 0], ranked[1, 1], drawn]]
    _compare(probe, what, logprobs[rows, tokens], expected)
    _compare(probe, what, choices.logprobs[:, 0], expected)


def _test_given_tokens_and_biases(
    backend: Backend, bundle: Bundle, step: Step, logits: Rows
) -> None:
    """One row is given a token, one is biased to it, and min-p keeps the last to its best."""
    probe = bundle.manifest.probe
    assert probe
    logprobs, allowed = log_softmax(logits), np.flatnonzero(bundle.allowed_tokens)
    token = int(allowed[np.argsort(-logits[0, allowed])[:3][-1]])
    selection = Selection.of(
        (RowSettings(given=token), RowSettings(), RowSettings(temperature=100, min_p=1)),
        biases=((1, {token: (1000, 0)}),),
    )
    backend.submit(step._replace(selection=selection))
    expected = *logprobs[:2, token], logprobs[2, allowed].max()
    _compare(probe, "scores and biases", backend.collect().choices.logprobs[:, 0], expected)


def _test_ranges(backend: Backend, bundle: Bundle, step: Step, logits: Rows) -> None:
    """Rows of only text, of only timestamps, and of one poor word against all timestamps."""
    probe, speech, size = bundle.manifest.probe, bundle.manifest.speech, logits.shape[1]
    assert probe and speech
    first = speech.first_timestamp
    logprobs = np.where(bundle.allowed_tokens, log_softmax(logits), -np.inf)
    worst = int(np.where(bundle.allowed_tokens, logits[2], np.inf)[:first].argmin())
    ranges = [(0, first, 0, 0), (0, 0, first, size), (worst, worst + 1, first, size)]
    selection = Selection.of([RowSettings()] * _SEQUENCES)._replace(ranges=np.array(ranges, "i"))
    backend.submit(step._replace(selection=selection))
    is_outweighed = np.logaddexp.reduce(logprobs[2, first:]) > logprobs[2, worst]
    last = logprobs[2, first:].max() if is_outweighed else logprobs[2, worst]
    expected = logprobs[0, :first].max(), logprobs[1, first:].max(), last
    _compare(probe, "timestamps", backend.collect().choices.logprobs[:, 0], expected)


def _logits(backend: Backend, step: Step) -> Rows:
    backend.submit(step)
    logits: Rows = backend.collect().outputs[0]
    return logits


def _compare(probe: Probe, what: str, actual: ArrayLike, expected: ArrayLike) -> None:
    distance = np.abs(np.subtract(actual, expected)).max()
    if not distance <= probe.tolerance:  # NaN fails too
        raise BundleError(
            f"It failed the test of {what}: its answers are {distance:.3g} from the right ones, "
            f"and {probe.tolerance:.3g} is allowed."
        )
