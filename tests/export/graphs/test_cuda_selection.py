"""The GPU's selection graphs under their real backend, on the CPU, against sorting in float64."""

from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest

from octavo.engine.backends.cuda.selection import DeviceSelection
from octavo.engine.step import RowSettings, Selection
from octavo.export.graphs.cuda_selection import selection_graph
from support.emulation import StrictGpu

VOCABULARY = 50_257


@pytest.fixture(scope="module")
def choose(tmp_path_factory):
    folder, gpu = tmp_path_factory.mktemp("selection"), StrictGpu()
    for name in ("select", "sample"):
        ir.save(selection_graph(VOCABULARY, name == "sample").model(name), folder / f"{name}.onnx")
    bundle = SimpleNamespace(
        folder=folder,
        manifest=SimpleNamespace(vocabulary_size=VOCABULARY),
        allowed_tokens=np.ones(VOCABULARY, np.uint8),
    )
    selector, address = (
        DeviceSelection(bundle, gpu, replays=True),
        gpu.allocate(256 * VOCABULARY * 4),
    )

    def choose(logits, selection):
        gpu.upload(address, np.ascontiguousarray(logits, np.float32))
        selector.submit(selection, address)
        return selector.collect()

    return choose


def kept_probabilities(logits, settings):
    logits = logits.astype(np.float64)
    ordered = np.sort(logits)[::-1]
    weights = np.exp((logits - ordered[0]) / settings.temperature)
    weights[logits < ordered[min(settings.top_k, VOCABULARY) - 1]] = 0
    mass = np.sort(weights)[::-1].cumsum()
    if settings.top_p < 1:
        weights[logits < ordered[np.searchsorted(mass, settings.top_p * mass[-1])]] = 0
    weights[weights < settings.min_p] = 0
    return weights / weights.sum()


@pytest.mark.parametrize(
    ("deviation", "settings", "rows"),
    [
        (0.01, RowSettings(temperature=1.0, top_p=0.95), 256),
        (0.01, RowSettings(temperature=1.0, top_k=50), 16),
        (1.0, RowSettings(temperature=0.8, top_p=0.05), 16),
        (4.0, RowSettings(temperature=1.0), 16),
        (4.0, RowSettings(temperature=3.0, top_k=20_000, top_p=0.9), 16),
        (4.0, RowSettings(temperature=0.1, top_k=10**6, top_p=0.99), 16),
        (4.0, RowSettings(temperature=2.0, top_p=0.9, min_p=0.05), 16),
        (4.0, RowSettings(temperature=1e-30, top_p=1e-9), 3),
    ],
)
def test_a_draw_inverts_the_distribution_of_the_kept_tokens(choose, deviation, settings, rows):
    random = np.random.default_rng(0)
    logits = random.normal(0, deviation, (rows, VOCABULARY)).astype(np.float16)
    draws = [0.0, 1 - 2**-24, *random.integers(2**24, size=rows - 2) / 2**24]
    choices, _ = choose(logits, Selection.of(tuple(settings._replace(uniform=u) for u in draws)))
    for row, (token, *_), uniform in zip(logits, choices.tokens, draws, strict=True):
        probabilities = kept_probabilities(row, settings)
        assert probabilities[token] > 0
        through = probabilities[: token + 1].sum()
        assert through - probabilities[token] - 1e-4 <= uniform <= through + 1e-4


def test_candidates_past_the_allowed_tokens_are_real_tokens_with_no_score(choose):
    mask = np.zeros(VOCABULARY, np.uint8)
    mask[[7, VOCABULARY - 1]] = 255
    logits = np.tile(np.linspace(-1, 1, VOCABULARY), (2, 1))
    selection = Selection.of((RowSettings(),) * 2, masks=((1, mask.tobytes()),), candidates=4)
    tokens, scores, _ = (each.tolist() for each in choose(logits, selection)[0])
    assert tokens[0] == [VOCABULARY - n for n in (1, 1, 2, 3, 4)]
    assert tokens[1][:3] == [VOCABULARY - 1, VOCABULARY - 1, 7]
    assert len(set(tokens[1][1:])) == 4
    assert scores[1][3:] == [-np.inf] * 2


@pytest.mark.parametrize("spoiled", [np.nan, np.inf])
def test_a_row_that_overflowed_is_reported_and_spoils_no_other(choose, spoiled):
    logits = np.tile(np.linspace(-1, 1, VOCABULARY), (2, 1))
    logits[0, 5] = spoiled
    settings = RowSettings(temperature=1.0, top_k=1, uniform=0.5)
    choices, is_finite = choose(logits, Selection.of((settings,) * 2))
    assert not is_finite
    assert np.isnan(choices.logprobs[0][0])
    assert choices.tokens[1][0] == VOCABULARY - 1
