"""Real checkpoints against transformers, on a file of lines. Run by `make test-models`."""

from importlib.resources import files

import pytest

from support.checkpoints import SMOL, T5_SMALL
from support.models import LocalModel
from support.oracle import oracle

pytestmark = pytest.mark.models
GERMAN = "translate English to German: "


@pytest.fixture(scope="module")
def lines(pytestconfig):
    path = pytestconfig.getoption("--text") or files("octavo.cli") / "sample_text.txt"
    return path.read_text(encoding="utf-8-sig").splitlines()


@pytest.mark.parametrize(
    ("name", "prefix", "beams", "max_tokens"),
    [(T5_SMALL, GERMAN, 1, 128), (T5_SMALL, GERMAN, 4, 128), (SMOL, "", 1, 32)],
)
def test_fp32_gives_the_tokens_of_transformers(
    checkpoint, bundle, lines, name, prefix, beams, max_tokens
):
    model, reference = LocalModel(bundle(name)), oracle(checkpoint(name))
    jobs = {
        line: model.add(prefix + line, num_beams=beams, max_tokens=max_tokens)
        for line in lines[:64]
    }
    different = []
    for line, job in jobs.items():
        ids = reference.tokenizer(prefix + line).input_ids
        assert (job.source or job.prompt) == ids
        if model.tokens(job) != reference.generate(ids, num_beams=beams, max_new_tokens=max_tokens):
            different.append(line)
    assert not different
