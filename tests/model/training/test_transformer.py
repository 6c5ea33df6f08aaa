import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from octavo.model.training.batches import Examples
from octavo.model.training.presets import END, FAMILY, PRESETS, START, Recipe, Shape
from octavo.model.training.trainer import Trainer, learning_rate
from octavo.model.transformer import Transformer
from support import tokenizers
from support.checkpoints import randomize
from support.imported import greedy
from support.servers import Server, octavo

TINY = Shape(2, 32, 48, 2, 262)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def examples():
    rng = np.random.default_rng(0)
    pairs = [("a" * rng.integers(1, 60), "b" * rng.integers(1, 60)) for _ in range(300)]
    return Examples([*pairs, ("long" * 99, "b")], tokenizers.byte_level(), 256)


@pytest.mark.slow
def test_base_has_63m_parameters_and_serves_the_tokens_of_pytorch(tmp_path):
    shape, _ = PRESETS["base"]
    torch.manual_seed(0)
    model = randomize(Transformer(shape)).eval()
    assert sum(weight.numel() for weight in model.parameters()) == 63_082_496
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    config = {"model_type": FAMILY, "format": 1, "decoder_start_token_id": START}
    (tmp_path / "config.json").write_text(
        json.dumps(config | asdict(shape) | {"eos_token_id": END})
    )
    tokenizer = tokenizers.byte_level()
    tokenizer.add_tokens([f"w{number}" for number in range(37_000 - tokenizer.get_vocab_size())])
    tokenizers.save(tokenizer, tmp_path, "$A </s>")
    (tmp_path / "check.txt").write_text("One line.")
    options = "--precision", "fp32", "--check", tmp_path / "check.txt"
    assert octavo("export", tmp_path, "-o", tmp_path / "bundle", *options).returncode == 0

    source = [900, 36_000, 17, 5000, END]
    expected = greedy(lambda a, b: model(a[None], b[None])[0], source, START, END, 8)
    with Server(tmp_path / "bundle") as server:
        assert server.client().generate(source, max_tokens=8).token_ids == expected


def test_padding_and_later_tokens_change_nothing():
    model = randomize(Transformer(TINY)).eval()
    alone = model(torch.tensor([[5, 6, 3]]), torch.tensor([[2, 7]]))
    padded = model(torch.tensor([[5, 6, 3, 0, 0]]), torch.tensor([[2, 7, 9, 0]]))
    torch.testing.assert_close(padded[:, :2], alone)


def test_base_follows_the_papers_schedule():
    for step in (1, 4000, 100_000):
        expected = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert learning_rate(PRESETS["base"][1], step) == pytest.approx(expected)


def test_an_epoch_has_every_pair_once_in_batches_within_the_budget(examples):
    first, second = examples.batches(200, (0, 0)), examples.batches(200, (0, 1))
    assert examples.too_long == 1
    assert sorted(np.concatenate(first)) == list(range(300))
    assert len(first) == len(second) and list(first[0]) != list(second[0])
    for indices in first:
        (batch,) = examples.parts(indices, 200, CPU)
        assert max(batch.source.numel(), batch.wanted.numel()) <= 200


def test_a_batch_in_several_passes_takes_the_step_of_one(examples, monkeypatch):
    losses = []
    for tokens in (10_000, 300):
        monkeypatch.setattr("octavo.model.training.trainer._TOKENS_A_PASS", tokens)
        trainer = Trainer(TINY, Recipe(2000, 1e-2, 1, dropout=0), CPU, None)
        losses.append([trainer.step(step, examples, np.arange(30)) for step in (1, 2, 3)])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
def test_mixed_precision_learns_as_fp32_does(examples, narrow):
    def losses(dtype):
        trainer = Trainer(TINY, Recipe(500, 5e-3, 1, dropout=0), CPU, dtype)
        return [trainer.step(step, examples, np.arange(4)) for step in range(1, 16)]

    exact, mixed = losses(None), losses(narrow)
    assert mixed != exact
    assert mixed[-1] < 0.6 * mixed[0] and mixed[-1] == pytest.approx(exact[-1], rel=0.25)
