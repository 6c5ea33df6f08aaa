"""A made-up language: every word has one translation, and their order is reversed."""

import json
import os
import random
import shutil
import subprocess
from dataclasses import fields
from functools import partial
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from octavo.model.training.presets import END, START, Shape
from octavo.model.transformer import Transformer
from support import kept
from support.imported import greedy
from support.servers import OCTAVO, Server, assert_fails, octavo, wait_until
from support.store import content_digest

WORDS = dict(zip(["red", "blue", "fish", "bird", "tree", "stone"], "红蓝鱼鸟树石", strict=True))
OPTIONS = (
    *("--languages", "en:zh", "--layers", 1, "--width", 64, "--feed-forward", 64, "--heads", 4),
    *("--vocabulary", 300, "--batch-tokens", 256, "--warmup-steps", 40, "--learning-rate", 0.005),
    *("--dropout", 0.02, "--epochs", 14, "--device", "cpu"),
)
# PyTorch's bits depend on its threads, and a kept run is compared with a later one.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def translated(sentence):
    return " ".join(WORDS[word] for word in reversed(sentence.split()))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    """The training file, and sentences that are not in it."""
    rng = random.Random(0)
    drawn = [" ".join(rng.choices([*WORDS], k=rng.randint(2, 4))) for _ in range(2000)]
    unseen = [sentence for sentence in dict.fromkeys(drawn) if sentence.count(" ") == 3][:30]
    path = tmp_path_factory.mktemp("task") / "pairs.tsv"
    path.write_text("".join(f"{s}\t{translated(s)}\n" for s in drawn if s not in unseen), "utf-8")
    return path, unseen


def train_with_a_kill(pairs, folder):
    arguments = ["train", pairs, "-o", folder, *OPTIONS]
    command = [OCTAVO, *map(str, arguments), "--save-seconds", "0"]
    with subprocess.Popen(command, env=os.environ | ONE_THREAD) as first:
        try:
            wait_until((folder / "loss.png").exists, 120)
            saved = (folder / "training.safetensors").stat().st_mtime_ns
            wait_until(lambda: (folder / "training.safetensors").stat().st_mtime_ns > saved)
        finally:
            first.kill()
    assert first.returncode == -9
    resumed = octavo(*arguments, env=ONE_THREAD)
    assert resumed.returncode == 0, resumed.stderr
    assert "Resuming after step" in resumed.stdout and "epoch 1," not in resumed.stdout


@pytest.fixture(scope="module")
def trained(task, tmp_path_factory):
    """A copy of a run that was killed on the way, and resumed."""
    depends_on = content_digest(Path(__file__)), kept.source_digest("training"), kept.versions()
    folder = kept.STORE.get("trained", depends_on, partial(train_with_a_kill, task[0]))
    return shutil.copytree(folder, tmp_path_factory.mktemp("trained") / "model")


@pytest.mark.slow
def test_a_killed_run_ends_with_the_weights_of_one_that_was_not(task, trained, tmp_path):
    assert octavo("train", task[0], "-o", tmp_path, *OPTIONS, env=ONE_THREAD).returncode == 0
    for name in ("model.safetensors", "tokenizer.json", "loss.png"):
        assert (tmp_path / name).read_bytes() == (trained / name).read_bytes()


@pytest.mark.slow
def test_it_is_served_with_right_answers_and_the_tokens_of_pytorch(task, trained, tmp_path):
    for precision in ("fp32", "int8"):
        done = octavo("export", trained, "-o", tmp_path / precision, "--precision", precision)
        assert done.returncode == 0, done.stderr
    config = json.loads((trained / "config.json").read_text())
    model = Transformer(Shape(**{field.name: config[field.name] for field in fields(Shape)})).eval()
    model.load_state_dict(load_file(trained / "model.safetensors"))
    sentences = task[1]
    with Server(f"fp32={tmp_path}/fp32", f"int8={tmp_path}/int8") as server:
        client = server.client()
        answer = client.translate("\n".join(sentences), target="zh", model="int8")
        assert answer.text.split("\n") == [translated(sentence) for sentence in sentences]
        for sentence in (*sentences, "something else entirely", "🦒 red red red red red red"):
            source = client.tokenize(sentence, model="fp32")
            expected = greedy(
                lambda a, b: model(a[None], b[None])[0], source, START, END, 20, (0, 1, START)
            )
            assert client.generate(source, model="fp32", max_tokens=20).token_ids == expected


@pytest.mark.slow
def test_a_run_is_not_resumed_with_other_settings_or_text(task, trained, tmp_path):
    before = (trained / "training.safetensors").read_bytes()
    (tmp_path / "other.tsv").write_text(task[0].read_text("utf-8") + "red\t红\n", "utf-8")
    process = octavo("train", tmp_path / "other.tsv", "-o", trained, *OPTIONS, "--layers", 2)
    assert_fails(process, "began with --layers 1 and other text")
    assert (trained / "training.safetensors").read_bytes() == before


@pytest.mark.slow
def test_a_newer_format_is_refused(task, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "newer")
    with safe_open(trained / "training.safetensors", "pt") as file:
        save_file({}, folder / "training.safetensors", file.metadata() | {"format": "2"})
    assert_fails(octavo("train", task[0], "-o", folder, *OPTIONS), "has format 2. Upgrade")


def test_a_folder_with_other_files_is_left_alone(task, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    assert_fails(octavo("train", task[0], "-o", tmp_path, *OPTIONS), "no run to resume")
    assert (tmp_path / "config.json").read_text() == "mine"


def test_misaligned_files_are_refused_before_anything_is_written(tmp_path):
    (tmp_path / "en").write_text("one\ntwo\n")
    (tmp_path / "de").write_text("eins\n")
    process = octavo("train", tmp_path / "en", tmp_path / "de", "-o", tmp_path / "model")
    assert_fails(process, "misaligned", "has 2 lines")
    assert not (tmp_path / "model").exists()
