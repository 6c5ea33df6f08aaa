"""Holds the device's choices to NumPy's in float64, over a real vocabulary."""

from itertools import cycle

import numpy as np
from safetensors.torch import load_file, save_file

from gpu_check.driving import open_bundle
from octavo.engine.backends.cuda.modes import modes_of
from octavo.engine.backends.opening import open_backend
from octavo.engine.step import Packer, RowSettings, Selection, Step, ints
from octavo.export.bundle import write_bundle
from octavo.export.plan import Customization
from octavo.model.checkpoint import Checkpoint
from support import checkpoints

HEAD_SCALES = {"peaked": 3.0, "flat": 0.02}  # logits then deviate by about 4.5, and by 0.03
_CANDIDATES = 6
_SCORE_TOLERANCE = 1e-4
_UNIFORM_TOLERANCE = 1e-3
_TOP_P_TOLERANCE = 1e-4  # a sum in fp32 may reach top_p a token sooner or later

# `penalizes`, `bans` and `biases` take the row's best tokens, or they would change nothing.
_GREEDY = {
    "greedy": {},
    "penalty": {"penalty": 1.7, "penalizes": True},
    "bans": {"bans": True},
    "mask": {"allows": 5000},
    "few allowed": {"allows": 3},
    "beam": {"normalize": 1, "penalty": 1.3, "penalizes": True, "bans": True},
    "biases": {"biases": True},
    "biases around a penalty": {"penalty": 1.7, "penalizes": True, "biases": True},
    "given": {"given": 1234},
    "renormalized beam": {"normalize": 2, "bans": True},
}
_SAMPLED = {
    "temperature": {"temperature": 0.7},
    "top_k": {"temperature": 1.3, "top_k": 40},
    "large top_k": {"temperature": 2.0, "top_k": 5000},
    "top_p": {"temperature": 0.8, "top_p": 0.9},
    "wide top_p": {"temperature": 1.0, "top_p": 0.95},
    "min_p": {"temperature": 1.5, "min_p": 0.1},
    "sampled from few": {"temperature": 1.0, "top_k": 20, "top_p": 0.9, "allows": 3},
    "everything": {"temperature": 0.9, "top_k": 50, "top_p": 0.8, "penalty": 1.2}
    | {"penalizes": True, "bans": True, "allows": 5000, "biases": True, "min_p": 0.02},
}
_KINDS = _GREEDY | _SAMPLED


def check(setup, head, results):
    size, folder = 3000 if setup.tiny else 128256, setup.folder / "selection" / head
    checkpoints.llama(folder / "checkpoint", vocab_size=size, num_hidden_layers=1)
    weights = load_file(path := folder / "checkpoint" / "model.safetensors")
    weights = {name: weight.clone() for name, weight in weights.items()}
    weights["lm_head.weight"] *= HEAD_SCALES[head]
    save_file(weights, path)
    source, bundle = Checkpoint(path.parent), folder / "bundle"
    write_bundle(source, bundle, setup.precision, Customization(head), device="cuda")
    bundle = open_bundle(folder / "bundle")
    bundle.allowed_tokens[5::97] = 0  # as if the tokenizer lacked them
    backend = open_backend(bundle, setup.new_gpu(), modes_of(bundle.manifest)[0])
    backend.reserve(256)
    random = np.random.default_rng(0)

    def attempt(name, rows, kinds, tokens=1):
        arguments = backend, bundle.allowed_tokens != 0, random, rows, kinds, tokens
        results.attempt(f"{name} at {rows}", _check_step, *arguments)

    for rows in (1, 16):
        for kind in _KINDS:
            attempt(kind, rows, [kind])
    attempt("all kinds after a prefill", 16, _KINDS, tokens=3)
    attempt("greedy kinds", 256, _GREEDY)
    attempt("all kinds", 256, _KINDS)
    attempt("wide top_p", 256, ["wide top_p"])


def _check_step(backend, allowed, random, rows, kinds, tokens):
    targets = Packer()
    for page in range(rows):
        targets.add(random.integers(3, len(allowed), tokens).tolist(), tokens, [page])
    step = Step(targets=targets.packed(), rows=ints(range(tokens - 1, rows * tokens, tokens)))
    backend.submit(step)
    logits = np.array(backend.collect().outputs[0])
    assert np.isfinite(logits).all() and logits.std(axis=1).all(), "the model gave no logits"

    kinds = [kind for kind, _ in zip(cycle(kinds), range(rows))]
    by_row, *edits, candidates, biases = _selection(logits, kinds, random)
    backend.submit(step._replace(selection=Selection.of(by_row, *edits, candidates, biases)))
    choices, faults = backend.collect().choices, []
    penalized, banned, masks, biases = map(dict, (*edits, biases))
    for row, (settings, *chosen) in enumerate(zip(by_row, *choices, strict=True)):
        own = allowed & (np.frombuffer(masks[row], np.uint8) != 0) if row in masks else allowed
        edited = penalized.get(row, ()), banned.get(row, ()), biases.get(row, {})
        expected = _scores(logits[row], settings, *edited, own)
        if fault := find_fault(settings, *expected, *map(np.array, chosen)):
            faults.append(f"row {row} ({kinds[row]}): {fault}")
    return {"wrong_rows": len(faults), "first_faults": faults[:3], "passed": not faults}


def _selection(logits, kinds, random):
    settings, penalized, banned, masks, biases = [], [], [], [], []
    for row, kind in enumerate(kinds):
        options, size = dict(_KINDS[kind]), logits.shape[1]
        best = np.argpartition(-logits[row], range(8))[:8].tolist()
        if options.pop("penalizes", False):
            penalized.append((row, frozenset(best[::2] + random.integers(0, size, 50).tolist())))
        if options.pop("bans", False):
            banned.append((row, frozenset(best[:2])))
        if options.pop("biases", False):
            tokens = best + random.integers(0, size, 300).tolist()
            biases.append((row, {token: random.normal(0, 2, 2) for token in tokens}))
        if count := options.pop("allows", 0):
            mask = np.zeros(size, np.uint8)
            mask[random.choice(size, min(count, size // 2), replace=False)] = 200
            masks.append((row, mask.tobytes()))
        settings.append(RowSettings(**options, uniform=int(random.integers(2**24)) / 2**24))
    # Plain rows ask for one candidate, as they do in a server.
    candidates = _CANDIDATES if len(kinds) > 1 or masks or banned else 1
    return settings, penalized, banned, tuple(masks), candidates, biases


def _log_softmax(x):
    shifted = x - x.max()
    return shifted - np.log(np.exp(shifted).sum())


def _scores(logits, settings, penalized, banned, biases, allowed):
    """A row's scores, and the model's own log-probabilities."""
    logits, penalized = logits.astype(np.float64), list(penalized)
    logprobs = _log_softmax(logits)
    scores = np.where(allowed, logprobs if settings.normalize else logits, -np.inf)
    before, after = np.reshape([*biases.values()], (-1, 2)).T
    scores[[*biases]] += before
    scores[penalized] *= np.where(scores[penalized] < 0, settings.penalty, 1 / settings.penalty)
    scores[[*biases]] += after
    scores[list(banned)] = -np.inf
    return _log_softmax(scores) if settings.normalize > 1 else scores, logprobs


def find_fault(settings, scores, logprobs, tokens, their_scores, their_logprobs):
    """Tokens that tie may come in any order, so it compares their scores."""

    def differ(actual, expected):
        return not np.allclose(actual, expected, rtol=0, atol=_SCORE_TOLERANCE)

    ordered, real = np.sort(scores)[::-1], their_scores != -np.inf
    best, candidates = ordered[: len(tokens) - 1], tokens[1:][real[1:]]
    if not real[0] or tokens[real].min() < 0 or tokens[real].max() >= len(scores):
        return f"tokens {tokens}, with scores {their_scores}"
    if differ(their_scores[1:], best) or len(set(candidates)) < len(candidates):
        return f"candidates {tokens[1:]} score {their_scores[1:]}, and the best are {best}"
    if differ(their_scores[real], scores[tokens[real]]):
        return f"scores {their_scores[real]}, not {scores[tokens[real]]}"
    if differ(their_logprobs[real], logprobs[tokens[real]]):
        return f"log-probabilities {their_logprobs[real]}, not {logprobs[tokens[real]]}"
    if settings.given >= 0:
        return None if tokens[0] == settings.given else f"{tokens[0]} is not the given token"
    if settings.temperature:
        return _find_sampling_fault(settings, scores, ordered, tokens[0])
    return f"{tokens[0]} is not the best" if differ(scores[tokens[0]], best[0]) else None


def _find_sampling_fault(settings, scores, ordered, token):
    """Each of the three sets a cutoff on the score, so tokens that tie stay or go together."""
    if settings.top_k:
        ordered = ordered[ordered >= ordered[min(settings.top_k, len(ordered)) - 1]]
    cutoffs = ordered[-1:]
    if settings.top_p < 1:
        mass = np.exp((ordered - ordered[0]) / settings.temperature).cumsum()
        shares = settings.top_p + np.array([0, -_TOP_P_TOLERANCE, _TOP_P_TOLERANCE])
        cutoffs = ordered[np.searchsorted(mass, shares * mass[-1])]
    weights, faults = np.exp((scores - ordered[0]) / settings.temperature), []
    for cutoff in np.maximum(cutoffs, scores[weights >= settings.min_p].min()):
        kept = weights * (scores >= cutoff)
        low, high = kept[:token].sum() / kept.sum(), kept[: token + 1].sum() / kept.sum()
        if scores[token] < cutoff:
            faults.append(f"{token} scores {scores[token]:.6g}, below the cutoff of {cutoff:.6g}")
        elif low - _UNIFORM_TOLERANCE <= settings.uniform <= high + _UNIFORM_TOLERANCE:
            return None
        else:
            faults.append(f"{token} spans {low:.5f} to {high:.5f}, not {settings.uniform:.5f}")
    return faults[0]
