"""Timestamps' rules, from a sequence's tokens to what it may choose next."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import WhisperTimeStampLogitsProcessor

from octavo.engine.search.timestamps import timestamp_ranges
from octavo.export.operators.builder import FLOAT
from octavo.export.operators.token_ranges import narrow_allowed
from support.operators import KERNELS, normal, run

TEXT_END, FIRST, SIZE, PROMPT = 40, 47, 101, [41, 99, 42]


def narrow(kernels, logits, allowed, ranges):
    def build(g, logits, allowed, ranges):
        return g.Cast(narrow_allowed(g, logits, allowed, SIZE), to=FLOAT)

    return run(build, {"logits": logits, "allowed": allowed, "ranges": ranges}, kernels) > 0


@pytest.mark.parametrize("kernels", [*KERNELS, "off"])
@pytest.mark.parametrize("begun", [0, 2])
def test_random_answers_are_allowed_what_transformers_allows(kernels, begun):
    rng, rows = np.random.default_rng(0), 200
    config = SimpleNamespace(
        no_timestamps_token_id=FIRST - 1, eos_token_id=TEXT_END, max_initial_timestamp_index=5
    )
    theirs = WhisperTimeStampLogitsProcessor(config, len(PROMPT))
    rules = np.tile(np.int32([TEXT_END, FIRST, FIRST + 5, begun]), (rows, 1))
    tokens = np.tile(np.int32(PROMPT + [FIRST, 7][:begun]), (rows, 1))
    prompt_lengths = np.full(rows, tokens.shape[1], np.int32)
    allowed, outweighed = (rng.random((1, SIZE)) < 0.9).astype(np.uint8), 0
    allowed[0, [TEXT_END, -1]] = 1
    for _ in range(12):
        logits = normal(rng, rows, SIZE) * 2 - 2 * (np.arange(SIZE) >= FIRST).astype(np.float32)
        stale = np.pad(tokens, [(0, 0), (0, 3)], constant_values=SIZE - 1)
        ranges = timestamp_ranges(stale, prompt_lengths, np.full(rows, tokens.shape[1]), rules)
        actual = narrow(kernels, logits, allowed, np.minimum(ranges, SIZE))
        masked = torch.tensor(np.where(allowed, logits, -np.inf))
        expected = theirs(torch.tensor(tokens), masked).isfinite().numpy()
        np.testing.assert_array_equal(actual, expected)
        outweighed += np.sum((ranges[:, 1] > 0) & ~actual[:, :FIRST].any(axis=1))
        chosen = np.where(actual, logits - np.arange(SIZE) / 50, -np.inf).argmax(axis=1)
        tokens = np.hstack([tokens, chosen[:, None]]).astype(np.int32)
    assert 100 < outweighed < 2000
