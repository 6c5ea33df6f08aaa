"""What SelectV2 computes, in stock operators that a GPU runs quickly and can replay.

Nothing sorts the vocabulary, and no node copies from the host, as Concat would.
Each input of [rows, 1] is one of a row's settings.
"""

import numpy as np
import onnx_ir as ir

from octavo.export.operators.builder import FLOAT, INT32, INT64, Builder, Value
from octavo.export.operators.select import declare_outputs
from octavo.export.operators.token_ranges import ranges_input, within_ranges

_BOOL = ir.DataType.BOOL
# Stands for minus infinity: with too few finite scores, TopK on CUDA returns unset indices.
_NEVER = -1e38
_BINS = 2048
_BLOCK = 512


def selection_graph(vocabulary: int, samples: bool, takes_ranges: bool = False) -> Builder:
    """Without `samples`, every row's choice is its best token."""
    g = Builder()
    logits = g.input("logits", FLOAT, ["rows", vocabulary])
    logprobs = g.LogSoftmax(logits, axis=1)
    scores = g.Where(g.input("normalizes", _BOOL, ["rows", 1]), logprobs, logits)
    scores = _edit_scores(g, scores, vocabulary)
    is_possible = g.Greater(scores, _least_scores(g, vocabulary))  # a NaN is not
    if takes_ranges:
        is_possible = within_ranges(g, logits, is_possible, ranges_input(g), vocabulary)
    scores = g.Where(is_possible, scores, _NEVER)
    if samples:  # an infinite score would turn into a rank out of bounds
        scores = g.Min(scores, -_NEVER)

    best_scores, best = g.node("TopK", [scores, g.input("candidates", INT64, [1])], {}, outputs=2)
    tokens = g.Gather(best, g.input("columns", INT32, ["columns"]), axis=1)  # 0, 0, 1, 2...
    if samples:
        gaps = g.Sub(g.columns(best_scores, 0, 1), scores)
        drawn = _draw(g, _kept_weights(g, gaps, is_possible), vocabulary)
        tokens = g.Where(g.input("is_drawn", _BOOL, ["rows", "columns"]), drawn, tokens)
    # Most steps are given no token, and an empty scatter launches nothing.
    places = g.input("given_places", INT64, ["given", 2])
    tokens = g.ScatterND(tokens, places, g.input("given", INT64, ["given"]))

    chosen, renormalized, own = (
        g.GatherElements(x, tokens, axis=1)
        for x in (scores, g.LogSoftmax(scores, axis=1), logprobs)
    )
    reported = g.Where(g.input("renormalizes", _BOOL, ["rows", 1]), renormalized, chosen)
    reported = g.Where(g.Greater(chosen, _NEVER), reported, float("-inf"))
    declare_outputs(g, g.Cast(tokens, to=INT32), reported, own)
    return g


def _edit_scores(g: Builder, scores: Value, vocabulary: int) -> Value:
    """Biases, penalties and bans. The inputs are places in the flattened scores.

    ONNX Runtime scatters in place. Values are set and not added, so a place may be listed again.
    """
    biased, penalized, banned = (g.input(n, INT32, [n]) for n in ("biased", "penalized", "banned"))

    def pairs_of(places: Value) -> Value:
        """Of row and token, since a scatter into the flat view would copy the scores."""
        pairs = g.Div(g.Unsqueeze(g.Cast(places, to=INT64), [1]), [vocabulary, 1])
        return g.Mod(pairs, [2**31, vocabulary])

    def add_bias(scores: Value, name: str) -> Value:
        plain = g.Gather(g.Reshape(scores, [-1]), biased)
        return g.ScatterND(scores, biased_pairs, g.Add(plain, g.input(name, FLOAT, ["biased"])))

    biased_pairs = pairs_of(biased)
    scores = add_bias(scores, "bias_before")
    rows = g.Div(penalized, np.array(vocabulary, np.int32))
    penalties = g.Gather(g.input("penalty", FLOAT, ["rows"]), rows)
    before = g.Gather(g.Reshape(scores, [-1]), penalized)
    after = g.Where(g.Less(before, 0.0), g.Mul(before, penalties), g.Div(before, penalties))
    scores = g.ScatterND(scores, pairs_of(penalized), g.Min(after, -_NEVER))
    scores = add_bias(scores, "bias_after")
    return g.ScatterND(scores, pairs_of(banned), g.Min(g.Cast(banned, to=FLOAT), _NEVER))


def _least_scores(g: Builder, vocabulary: int) -> Value:
    """[rows or 1, vocabulary]: what a score must pass, which is infinite for a masked token."""
    width = -(-vocabulary // 8)
    masks = g.input("allowed", ir.DataType.UINT8, ["masks", width])  # a bit for each token
    own = g.Gather(g.Cast(masks, to=INT32), g.input("mask_of_row", INT32, ["rows_or_1"]))
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    least = g.Gather(np.where(bits, _NEVER, np.inf).astype(np.float32), own)
    least = g.Reshape(least, [-1, 8 * width])
    return least if 8 * width == vocabulary else g.columns(least, 0, vocabulary)


def _kept_weights(g: Builder, gaps: Value, is_possible: Value) -> Value:
    """Probabilities, not normalized, of what top-k, then top-p and then min-p keep.

    The first two find a cutoff by radix select: a histogram of the ranks' high digit, and one of
    the low digit within the bin where the bound is reached. A rank tells scores apart to 3e-5 at
    10 below the best, which is finer than 16-bit logits. Tokens of one rank stay or go together.
    """
    temperature, top_k, top_p, min_p = (
        g.input(name, FLOAT, ["rows", 1]) for name in ("temperature", "top_k", "top_p", "min_p")
    )
    bins = np.array(_BINS, np.int32)
    ranks = g.Cast(g.Mul(g.Softsign(gaps), float(_BINS**2 - 1)), to=INT32)
    high, low = g.Div(ranks, bins), g.Mod(ranks, bins)
    empty = g.Mul(top_p, np.zeros(_BINS, np.float32))

    def histogram(digits: Value, amounts: Value) -> Value:
        return g.ScatterElements(empty, digits, amounts, axis=1, reduction="add")

    def is_dropped(amounts: Value, bound: Value, is_share: bool) -> Value:
        coarse, left = _reach(g, histogram(high, amounts), bound, is_share)
        coarse = g.Cast(coarse, to=INT32)
        fine, _ = _reach(g, histogram(low, g.Where(g.Equal(high, coarse), amounts, 0.0)), left)
        return g.Greater(ranks, g.Add(g.Mul(coarse, bins), g.Cast(fine, to=INT32)))

    weights = g.Exp(g.Div(gaps, g.Neg(temperature)))
    weights = g.Where(is_dropped(g.Cast(is_possible, to=FLOAT), top_k, False), 0.0, weights)
    is_unlikely = g.Less(weights, min_p)  # the best token weighs 1
    return g.Where(g.Or(is_dropped(weights, top_p, True), is_unlikely), 0.0, weights)


def _draw(g: Builder, weights: Value, vocabulary: int) -> Value:
    """Inverts the distribution function in vocabulary order: first a block, then a token in it."""
    if padding := -vocabulary % _BLOCK:
        weights = g.Pad(weights, [0, 0, 0, padding])
    totals = g.MatMul(g.Reshape(weights, [-1, _BLOCK]), np.ones((_BLOCK, 1), np.float32))
    totals = g.Reshape(totals, [-1, (vocabulary + padding) // _BLOCK])
    block, left = _reach(g, totals, g.input("uniform", FLOAT, ["rows", 1]), is_share=True)
    tokens = g.Add(g.Mul(block, _BLOCK), np.arange(_BLOCK))
    place, _ = _reach(g, g.GatherElements(weights, tokens, axis=1), left)
    return g.GatherElements(tokens, place, axis=1)


def _reach(g: Builder, amounts: Value, bound: Value, is_share: bool = False) -> tuple[Value, Value]:
    """The first column at which a row's running total reaches its bound, or failing that the last
    that adds to it. And what is left of the bound before that column, which is above 0.
    """
    totals = g.CumSum(amounts, 1)
    if is_share:
        bound = g.Mul(g.columns(totals, -1), bound)
    column = g.ArgMax(g.Min(totals, bound), axis=1)
    return column, g.Sub(bound, g.GatherElements(g.CumSum(amounts, 1, exclusive=1), column, axis=1))
