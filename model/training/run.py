"""A training run: it starts or resumes in a folder, and leaves a checkpoint there as it goes."""

import hashlib
import json
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from octavo.model.errors import TrainingError
from octavo.model.parallel.headers import Pair
from octavo.model.training.batches import Examples
from octavo.model.training.folder import (
    STATE_FILE,
    Progress,
    Validation,
    read_state,
    replace_file,
    save_tensors,
)
from octavo.model.training.presets import END, FAMILY, FORMAT, PAD, START, UNKNOWN, Recipe, Shape
from octavo.model.training.trainer import Trainer, mixed_precision
from octavo.model.training.vocabulary import learn_vocabulary

_MOST_HELD_OUT = 500
_LONGEST_BETWEEN_VALIDATIONS = 1000  # steps, where an epoch has more


@dataclass(frozen=True)
class Plan:
    shape: Shape
    recipe: Recipe
    languages: Pair
    pairs: Sequence[Pair]
    validation_pairs: Sequence[Pair] = ()  # without any, some of `pairs` are held out

    def settings(self) -> dict[str, Any]:
        digest = hashlib.sha256()
        for pair in (*self.pairs, (), *self.validation_pairs):
            digest.update(json.dumps(pair).encode())
        own = {"languages": ":".join(self.languages), "text": f"sha256:{digest.hexdigest()}"}
        return asdict(self.shape) | asdict(self.recipe) | own


class Run:
    """Its caller sees to it that no other run has the folder."""

    def __init__(self, folder: Path, plan: Plan, device: torch.device) -> None:
        self._folder, self._plan = folder, plan
        pairs, held_out = plan.pairs, plan.validation_pairs
        if not held_out:
            pairs, held_out = _hold_out(pairs, plan.recipe.seed)
        if (found := read_state(folder)) and found[0].step:  # before that there is nothing to keep
            self.progress, state = found
            _require_same(folder, self.progress.settings, plan.settings())
        else:
            learned = learn_vocabulary((text for p in pairs for text in p), plan.shape.vocabulary)
            self.progress, state = (
                Progress(settings=plan.settings(), tokenizer=learned.to_str()),
                {},
            )
        tokenizer = self.progress.open_tokenizer()
        self.shape = replace(plan.shape, vocabulary=tokenizer.get_vocab_size())
        self.examples, self.held_out = (
            Examples(each, tokenizer, self.shape.max_tokens) for each in (pairs, held_out)
        )
        if not (self.examples and self.held_out):
            raise TrainingError(
                f"No {'validation' if self.examples else 'training'} pair is within "
                f"{self.shape.max_tokens} tokens. Give a sentence a line, or raise --max-tokens."
            )
        self.steps_per_epoch = len(self.examples.batches(plan.recipe.batch_tokens))
        self._trainer = Trainer(self.shape, plan.recipe, device, mixed_precision(device))
        self.parameters = sum(weight.numel() for weight in self._trainer.average.parameters())
        if state:
            self._trainer.restore(state)
        else:  # the state comes first, since it marks the folder as a run's
            save_tensors(folder / STATE_FILE, {}, self.progress)
        self._write_text("tokenizer.json", self.progress.tokenizer)
        self._write_text("config.json", json.dumps(self._config(), indent=2))

    def steps(self, epochs: int, save_seconds: float) -> Iterator[float]:
        """Yields each step's loss. The run may be left or killed at any moment."""
        progress, recipe, per_epoch = self.progress, self._plan.recipe, self.steps_per_epoch
        saved = before = time.monotonic()
        for epoch in range(progress.step // per_epoch, epochs):
            batches = self.examples.batches(recipe.batch_tokens, (recipe.seed, epoch))
            for indices in batches[progress.step % per_epoch :]:
                loss = self._trainer.step(progress.step + 1, self.examples, indices)
                progress.step += 1
                progress.recent_losses.append(loss)
                validates = progress.step % per_epoch % _LONGEST_BETWEEN_VALIDATIONS == 0
                if validates:
                    self._validate()
                now = time.monotonic()
                progress.seconds, before = progress.seconds + now - before, now
                if validates or now - saved >= save_seconds:
                    save_tensors(self._folder / STATE_FILE, self._trainer.state(), progress)
                    saved = time.monotonic()
                yield loss

    def _validate(self) -> None:
        progress = self.progress
        loss = self._trainer.validate(self.held_out)
        progress.validations.append(Validation(progress.step, fmean(progress.recent_losses), loss))
        progress.recent_losses = []
        # Before the state: a run that is killed between the two comes here again.
        if progress.best is progress.validations[-1]:
            save_tensors(self._folder / "model.safetensors", self._trainer.average.state_dict())

    def _config(self) -> dict[str, Any]:
        return {
            "model_type": FAMILY,
            "format": FORMAT,
            **asdict(self.shape),
            "languages": [":".join(self._plan.languages)],
            "decoder_start_token_id": START,
            "eos_token_id": END,
            "suppress_tokens": [PAD, UNKNOWN, START],
        }

    def _write_text(self, name: str, text: str) -> None:
        replace_file(self._folder / name, lambda path: path.write_text(text, encoding="utf-8"))


def _hold_out(pairs: Sequence[Pair], seed: int) -> tuple[list[Pair], list[Pair]]:
    """By source, so that no sentence is on both sides."""
    sources = list(dict.fromkeys(source for source, _ in pairs))
    if len(sources) < 2:
        raise TrainingError(
            "Training needs at least two different sentences: one is to validate on"
        )
    count = max(1, min(_MOST_HELD_OUT, len(sources) // 20))
    held = set(random.Random(seed).sample(sources, count))
    return [p for p in pairs if p[0] not in held], [p for p in pairs if p[0] in held]


def _require_same(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    changes = [
        "other text" if name == "text" else f"--{name.replace('_', '-')} {value}"
        for name, value in before.items()
        if now[name] != value
    ]
    if changes:
        raise TrainingError(
            f"The run in {folder} began with {' and '.join(changes)}. "
            "Resume it with the same, or choose another folder."
        )
