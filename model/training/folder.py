"""A training run's folder. A file in it is replaced whole or not at all. See docs/training.md."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from tokenizers import Tokenizer
from torch import Tensor

from octavo.model.errors import TrainingError
from octavo.model.training.presets import FORMAT

STATE_FILE = "training.safetensors"
LOCK_FILE = ".lock"
_PARTIAL_FILE = ".partial"


class Validation(NamedTuple):
    step: int
    training_loss: float  # the mean since the last validation
    loss: float


class Progress(BaseModel):
    format: Literal[1] = 1
    settings: dict[str, Any]  # what a resumed run must have the same
    tokenizer: str
    step: int = 0
    seconds: float = 0.0
    validations: list[Validation] = []
    recent_losses: list[float] = []

    @property
    def best(self) -> Validation | None:
        return min(self.validations, key=lambda each: each.loss, default=None)

    def open_tokenizer(self) -> Tokenizer:
        return Tokenizer.from_str(self.tokenizer)


def replace_file(path: Path, write: Callable[[Path], object]) -> None:
    partial = path.with_name(_PARTIAL_FILE)
    try:
        write(partial)
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_tensors(path: Path, tensors: dict[str, Tensor], progress: Progress | None = None) -> None:
    metadata = {"format": str(FORMAT), "progress": progress.model_dump_json()} if progress else None
    # Not save_file, whose own temporary file outlives a kill, and which only its owner may read.
    replace_file(path, lambda partial: partial.write_bytes(save(tensors, metadata)))


def read_state(folder: Path) -> tuple[Progress, dict[str, Tensor]] | None:
    """None where no run has begun."""
    path = folder / STATE_FILE
    if not path.exists():
        if {file.name for file in folder.iterdir()} - {LOCK_FILE, _PARTIAL_FILE}:
            raise TrainingError(f"{folder} has files, and no run to resume. Choose another folder.")
        return None
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if (version := int(metadata["format"])) > FORMAT:
                raise TrainingError(
                    f"{path} has format {version}. Upgrade Octavo, which reads up to {FORMAT}."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (no dict)
        return Progress.model_validate_json(metadata["progress"]), tensors
    except (SafetensorError, KeyError, ValueError, ValidationError) as error:
        raise TrainingError(f"{path} is damaged: {error}") from error
