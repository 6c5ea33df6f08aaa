import numpy as np
import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from octavo.engine.backends.feeds import selection_feeds
from octavo.engine.step import RowSettings, Selection
from octavo.export.operators.builder import Builder
from octavo.export.operators.select import add_selection
from support.operators import KERNELS, declare, normal, open_graph


def select(kernels, logits, selection, allowed=None, **changes):
    g = Builder()
    add_selection(g, declare(g, "logits", logits), logits.shape[1])
    feeds = selection_feeds(selection) | {
        "logits": logits,
        "allowed": np.ones((1, logits.shape[1]), np.uint8) if allowed is None else allowed,
        "candidates": np.array([selection.candidates]),
    }
    return open_graph(g, kernels).run(None, feeds | changes)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("vocabulary", [7, 16, 333, 5001])
@pytest.mark.parametrize("masks", [1, 60])
def test_the_kernel_agrees_with_its_body(kernels, vocabulary, masks):
    rng = np.random.default_rng(vocabulary)
    logits = (normal(rng, 60, vocabulary) * 3).round(1)  # with many ties
    settings, penalized, banned, biases = [], [], [], []
    for row in range(60):
        choices = [0, 1, 2], [1, 1.7, 0.6], [0, 0.5, 1.3], [0, 1, 4, 9999], [1, 0.9, 0.31]
        given = rng.integers(vocabulary) if row % 7 == 0 else -1
        min_p = rng.choice([0, 0.03, 0.4])
        settings.append(RowSettings(*map(rng.choice, choices), rng.random(), min_p, given))
        penalized.append((row, set(rng.integers(0, vocabulary, row % 9).tolist())))
        banned.append((row, set(rng.integers(1, vocabulary, row % 3).tolist())))
        biased = {*rng.integers(0, vocabulary, row % 4).tolist(), *[*penalized[-1][1]][:2]}
        biases.append((row, {token: rng.normal(0, 4, 2) for token in biased}))
    selection = Selection.of(settings, penalized, banned, candidates=5, biases=biases)
    allowed = (rng.random((masks, vocabulary)) < 0.9).astype(np.uint8)
    allowed[:, 0] = 1
    actual, expected = (select(path, logits, selection, allowed) for path in (kernels, "off"))
    np.testing.assert_array_equal(actual[0], expected[0])
    np.testing.assert_allclose(actual[1:], expected[1:], atol=2e-5)


@pytest.mark.parametrize("kernels", [*KERNELS, "off"])
@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [
        (1, 0, 1, 0),
        (0.7, 9, 1, 0),
        (2, 0, 0.8, 0),
        (1.5, 20, 0.6, 0),
        (2, 0, 1, 0.1),
        (3, 30, 0.9, 0.4),
    ],
)
def test_sampling_has_the_distribution_of_transformers(kernels, temperature, top_k, top_p, min_p):
    draws, logits = 4096, normal(np.random.default_rng(0), 1, 75) * 2
    scores = TemperatureLogitsWarper(float(temperature))(None, torch.tensor(logits))
    scores = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 75)(None, scores))
    expected = MinPLogitsWarper(min_p)(None, scores).softmax(-1)[0].numpy()
    # Evenly spaced numbers give each token its share to within one draw.
    rows = [
        RowSettings(False, 1, temperature, top_k, top_p, n / draws, min_p) for n in range(draws)
    ]
    tokens = select(kernels, logits.repeat(draws, 0), Selection.of(rows))[0][:, 0]
    np.testing.assert_allclose(np.bincount(tokens, minlength=75), expected * draws, atol=1.01)
    assert expected[tokens].all()


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_broken_logits_still_give_tokens_in_the_vocabulary(kernels, value):
    logits = np.full((2, 21), value, np.float32)
    tokens = select(
        kernels, logits, Selection.of([RowSettings(), RowSettings(True, 1, 1, 3, 0.5, 0.9)])
    )[0]
    assert ((tokens >= 0) & (tokens < 21)).all()


@pytest.mark.parametrize("pairs", [[[0, 9]], [[0, -1]], [[2, 0]], [[-1, 0]], [[1, 0], [0, 0]]])
def test_the_kernel_checks_listed_tokens(pairs):
    with pytest.raises(Exception, match="listed"):
        select(
            "auto",
            np.zeros((2, 9), np.float32),
            Selection.of([RowSettings()] * 2),
            banned=np.int32(pairs),
        )


def test_the_kernel_checks_given_tokens():
    with pytest.raises(Exception, match="a given token"):
        select("auto", np.zeros((1, 9), np.float32), Selection.of([RowSettings(given=9)]))
