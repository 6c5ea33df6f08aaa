"""Whisper's rules: an answer is segments of text, each between two timestamps that do not fall."""

import numpy as np

from octavo.engine.step import ANY_TOKEN, Ints


def timestamp_ranges(tokens: Ints, prompt_lengths: Ints, lengths: Ints, rules: Ints) -> Ints:
    """`Selection.ranges` for the next token of each row.

    `rules` has the fields of `TimestampRules` as columns.
    """
    text_end, first, latest_first, begun = rules.T
    starts = prompt_lengths - begun
    rows, places, written = np.arange(len(tokens)), np.arange(tokens.shape[1]), lengths - starts
    is_answer = (places >= starts[:, None]) & (places < lengths[:, None])
    latest = np.where(is_answer, tokens, 0).max(axis=1)  # timestamps have the highest ids
    is_after_time = (written > 0) & (tokens[rows, lengths - 1] >= first)
    has_closed = is_after_time & (written > 1) & (tokens[rows, lengths - 2] < first)
    ranges = np.empty((len(tokens), 4), np.int32)
    # After a segment comes the end or another, which may open at the very time that it closed.
    ranges[:, 0] = np.where(has_closed, text_end, 0)
    ranges[:, 1] = np.where(written > 0, first - 1, 0)  # that one token turns timestamps off
    ranges[:, 2] = np.maximum(first, latest + ~has_closed)
    ranges[:, 3] = np.where(written > 0, ANY_TOKEN[1], latest_first + 1)
    ranges[is_after_time & ~has_closed, 2:] = 0
    return ranges
