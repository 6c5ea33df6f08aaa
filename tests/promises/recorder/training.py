"""A run that is killed within an epoch, and what the release makes of it afterwards."""

import json
import random
import shlex
import signal
import subprocess

from safetensors import safe_open

from support.servers import OCTAVO, wait_until

from ..observing import finish_training
from .usage import call

_WORDS = {"red": "rot", "blue": "blau", "fish": "Fisch", "bird": "Vogel", "tree": "Baum"}
# Without dropout, whose masks differ between builds of PyTorch.
_ARGUMENTS = shlex.split(
    "train pairs.tsv -o run --languages en:de --layers 1 --width 16 --feed-forward 32 --heads 2 "
    "--vocabulary 300 --max-tokens 32 --batch-tokens 64 --warmup-steps 10 --learning-rate 0.01 "
    "--dropout 0 --epochs 3 --device cpu"
)


def _is_within_an_epoch(state):
    with safe_open(state, "np") as file:
        progress = json.loads(file.metadata()["progress"])
    return bool(progress["validations"] and progress["recent_losses"])


def record_training(release, scratch):
    (folder := scratch / "training").mkdir()
    rng, state = random.Random(0), folder / "run/training.safetensors"
    lines = [rng.choices([*_WORDS], k=rng.randint(2, 4)) for _ in range(200)]
    pairs = (f"{' '.join(words)}\t{' '.join(map(_WORDS.get, words))}\n" for words in lines)
    (folder / "pairs.tsv").write_text("".join(pairs))
    with subprocess.Popen([OCTAVO, *_ARGUMENTS, "--save-seconds", "0"], cwd=folder) as process:
        try:
            wait_until(lambda: state.exists() and _is_within_an_epoch(state), 120)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL and _is_within_an_epoch(state), "Record again"
    release.pack("training", folder)
    calls = {
        model: call("generate", "red fish", model=model, max_tokens=4, min_tokens=4, logprobs=True)
        for model in ("stopped", "resumed")
    }
    course, answers = finish_training(folder, _ARGUMENTS, calls)
    assert course["resumed_after"] and course["losses"]
    for answer in answers.values():
        del answer["digest"]  # of an export that each test makes anew
    calls = {name: entry | {"answer": answers[name]} for name, entry in calls.items()}
    release.write("training", {"arguments": _ARGUMENTS, "course": course, "calls": calls})
