"""SelectV2: from logits to a chosen token and the best few, for each row."""

from functools import partial

import onnx_ir as ir

from octavo.export.operators.builder import FLOAT, INT32, INT64, Builder, Value
from octavo.export.operators.token_ranges import narrow_allowed

_NEVER = float("-inf")
_BLOCK = 64
_SETTINGS = 8


def add_selection(g: Builder, logits: Value, vocabulary: int, takes_ranges: bool = False) -> None:
    """Adds the operator, with its inputs and outputs, to a graph."""
    inputs = {"logits": logits, **_inputs(g, vocabulary)}
    if takes_ranges:
        inputs["allowed"] = narrow_allowed(g, logits, inputs["allowed"], vocabulary)
    declare_outputs(g, *g.call("SelectV2", partial(_body, vocabulary), inputs, {}))


def _inputs(g: Builder, vocabulary: int) -> dict[str, Value]:
    return {
        # One row that serves all, or one each.
        "allowed": g.input("allowed", ir.DataType.UINT8, ["masks", vocabulary]),
        # 1 to take the log-softmax first, or 2 to take it after the bans too; the repetition
        # penalty; the temperature, or 0 to choose the best; top-k, or 0; top-p; a uniform random
        # number below 1; min-p; a token to take in place of any choice, or -1.
        "settings": g.input("settings", FLOAT, ["rows", _SETTINGS]),
        # Pairs of row and token, ordered by row.
        "penalized": g.input("penalized", INT32, ["penalties", 2]),
        "banned": g.input("banned", INT32, ["bans", 2]),
        "candidates": g.input("candidates", INT64, [1]),
        # Pairs again, all distinct, and what each gains before and after the repetition penalty.
        "biased": g.input("biased", INT32, ["bias_count", 2]),
        "biases": g.input("biases", FLOAT, ["bias_count", 2]),
    }


def declare_outputs(g: Builder, tokens: Value, scores: Value, logprobs: Value) -> None:
    # Column 0 is the choice, and the candidates follow, best first. Scores have the penalties
    # and bans in them; log-probabilities are the model's own.
    g.output(tokens, "chosen_tokens", INT32, ["rows", "columns"])
    g.output(scores, "chosen_scores", FLOAT, ["rows", "columns"])
    g.output(logprobs, "chosen_logprobs", FLOAT, ["rows", "columns"])


def _body(
    vocabulary: int,
    g: Builder,
    logits: Value,
    allowed: Value,
    settings: Value,
    penalized: Value,
    banned: Value,
    candidates: Value,
    biased: Value,
    biases: Value,
) -> list[Value]:
    normalize, penalty, temperature, top_k, top_p, uniform, min_p, given = (
        g.columns(settings, column, column + 1) for column in range(_SETTINGS)
    )
    logprobs = g.LogSoftmax(logits, axis=1)
    scores = g.Where(g.Greater(normalize, 0.0), logprobs, logits)

    penalized, banned, biased = (g.Cast(pairs, to=INT64) for pairs in (penalized, banned, biased))
    before, after = (g.Squeeze(g.columns(biases, n, n + 1), [1]) for n in range(2))
    scores = g.ScatterND(scores, biased, g.Add(g.GatherND(scores, biased), before))
    lowered = g.Where(g.Less(scores, 0.0), g.Mul(scores, penalty), g.Div(scores, penalty))
    scores = g.ScatterND(scores, penalized, g.GatherND(lowered, penalized))
    scores = g.ScatterND(scores, biased, g.Add(g.GatherND(scores, biased), after))
    scores = g.ScatterND(scores, banned, g.Add(g.GatherND(scores, banned), _NEVER))
    scores = g.Where(g.Cast(allowed, to=ir.DataType.BOOL), scores, _NEVER)

    scores = g.Where(g.Greater(normalize, 1.0), g.LogSoftmax(scores, axis=1), scores)

    _, best = g.node("TopK", [scores, candidates], {}, outputs=2)
    choice = g.columns(best, 0, 1)
    drawn = _sample(g, vocabulary, scores, g.Max(temperature, 1e-30), top_k, top_p, min_p, uniform)
    choice = g.Where(g.Greater(temperature, 0.0), drawn, choice)
    choice = g.Where(g.Less(given, 0.0), choice, g.Cast(given, to=INT64))
    tokens = g.Concat(choice, best, axis=1)
    return [
        g.Cast(tokens, to=INT32),
        g.GatherElements(scores, tokens, axis=1),
        g.GatherElements(logprobs, tokens, axis=1),
    ]


def _sample(
    g: Builder,
    vocabulary: int,
    scores: Value,
    temperature: Value,
    top_k: Value,
    top_p: Value,
    min_p: Value,
    uniform: Value,
) -> Value:
    """Inverts the distribution function, in vocabulary order, of what top-k, top-p and min-p keep.

    In that order, each sets a cutoff on the score, so tokens that tie stay or go together.
    """
    ordered, _ = g.node("TopK", [scores, [vocabulary]], {}, outputs=2)
    peak = g.columns(ordered, 0, 1)

    def mass_from(values: Value, cutoff: Value, least_weight: Value | float = 0.0) -> Value:
        weights = g.Exp(g.Div(g.Sub(values, peak), temperature))
        kept = g.Where(g.Or(g.Less(values, cutoff), g.Less(weights, least_weight)), 0.0, weights)
        return _running_totals(g, g.Cast(kept, to=ir.DataType.DOUBLE), vocabulary)

    def first_past(mass: Value, share: Value, compare: str) -> Value:
        bound = g.Mul(g.columns(mass, -1), g.Cast(share, to=ir.DataType.DOUBLE))
        return g.ArgMax(g.Cast(g.node(compare, [mass, bound], {})[0], to=FLOAT), axis=1)

    # Without top-k the index is -1: the lowest score.
    last_kept = g.Sub(g.Min(g.Cast(top_k, to=INT64), vocabulary), 1)
    cutoff = g.GatherElements(ordered, last_kept, axis=1)
    last_kept = first_past(mass_from(ordered, cutoff), top_p, "GreaterOrEqual")
    cutoff = g.Where(g.Less(top_p, 1.0), g.GatherElements(ordered, last_kept, axis=1), cutoff)
    return first_past(mass_from(scores, cutoff, min_p), uniform, "Greater")


def _running_totals(g: Builder, x: Value, size: int) -> Value:
    """CumSum along each row, in blocks: on CUDA its time is the square of its axis's length."""
    if size <= _BLOCK:
        return g.CumSum(x, 1)
    count = -(-size // _BLOCK)
    within = g.CumSum(g.Reshape(g.Pad(x, [0, 0, 0, count * _BLOCK - size]), [0, count, _BLOCK]), 2)
    through = _running_totals(g, g.Squeeze(g.columns(within, -1), [2]), count)
    before = g.Unsqueeze(g.columns(g.Pad(through, [0, 1, 0, 0]), 0, count), [2])
    return g.columns(g.Reshape(g.Add(within, before), [0, count * _BLOCK]), 0, size)
