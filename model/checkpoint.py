"""Reads a Hugging Face checkpoint: its JSON files, and its tensors one at a time."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from octavo.model.errors import CheckpointError
from octavo.model.spec import Weight

_FLOAT_TYPES = {"F64", "F32", "F16", "BF16"}
SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "adapter_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise CheckpointError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} must hold a JSON object")
    return content


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / "config.json").is_file():
            if (folder / "adapter_config.json").is_file():
                raise CheckpointError(
                    f"{folder} holds only a LoRA adapter. Merge it into its base model with "
                    "PEFT's merge_and_unload(), save that with save_pretrained(), and export it."
                )
            raise CheckpointError(f"{folder} is not a checkpoint: it has no config.json")
        self.config = self.json("config.json")

    def json(self, name: str) -> dict[str, Any]:
        """The named file's content, which is empty where the checkpoint has no such file."""
        path = self.folder / name
        return read_json(path) if path.is_file() else {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def require(self, weights: Iterable[Weight]) -> None:
        """Refuses the checkpoint, listing every weight that is missing or has another shape."""
        faults = []
        for weight in dict.fromkeys(weights):
            if weight.name not in self:
                faults.append(f"{weight.name} is missing")
                continue
            _, shape, dtype = self._tensors[weight.name]
            if shape != weight.shape:
                faults.append(f"{weight.name} has shape {shape}, not {weight.shape}")
            elif dtype not in _FLOAT_TYPES:
                faults.append(f"{weight.name} is {dtype}: export the unquantized checkpoint")
        if faults:
            raise CheckpointError("The weights do not match config.json:\n  " + "\n  ".join(faults))

    def read(self, weight: Weight) -> NDArray[np.float32]:
        # Opened per tensor, so that the pages of those already read do not stay resident.
        with safe_open(self._tensors[weight.name][0], framework="np") as file:
            values: NDArray[np.float32] = file.get_tensor(weight.name).astype(
                np.float32, copy=False
            )
        if not np.isfinite(values).all():
            raise CheckpointError(f"{weight.name} holds NaN or infinite values")
        return values if weight.scale == 1 else values * np.float32(weight.scale)

    def digest(self) -> str:
        """Names the content of every file that export reads."""
        digest = hashlib.sha256()
        for path in [*(self.folder / name for name in SMALL_FILES), *self._weight_files]:
            if path.is_file():
                with path.open("rb") as file:
                    digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @cached_property
    def _weight_files(self) -> list[Path]:
        if (self.folder / "model.safetensors").is_file():
            return [self.folder / "model.safetensors"]
        if shards := self.json("model.safetensors.index.json").get("weight_map"):
            return [self.folder / Path(name).name for name in sorted(set(shards.values()))]
        raise CheckpointError(f"{self.folder} has no model.safetensors")

    @cached_property
    def _tensors(self) -> dict[str, tuple[Path, tuple[int, ...], str]]:
        """Each tensor's file, shape and type."""
        tensors = {}
        for path in self._weight_files:
            try:
                with safe_open(path, framework="np") as file:
                    for name in file.keys():  # noqa: SIM118  (not a dict)
                        header = file.get_slice(name)
                        tensors[name] = (path, tuple(header.get_shape()), header.get_dtype())
            except (SafetensorError, FileNotFoundError) as error:
                raise CheckpointError(f"{path} cannot be read: {error}") from error
        return tensors
