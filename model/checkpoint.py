"""Reads a Hugging Face checkpoint: its JSON files, and its tensors one at a time."""

import difflib
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.model.errors import CheckpointError
from octavo.model.spec import Weight
from octavo.model.tensor_files import StoredTensor, list_tensors

TOOL_TEMPLATE = "additional_chat_templates/tool_use.jinja"
# What export may read besides the weights. Numbered folders are sentence-transformers modules.
SMALL_FILES = (
    *("*config.json", "[0-9]_*/config.json", "modules.json", "config_sentence_transformers.json"),
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model"),
    *("source.spm", "target.spm", TOOL_TEMPLATE),
)
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")  # in order of preference
ADAPTER_CONFIG = "adapter_config.json"
IMPORTED = "torch.nn.Transformer"  # the family whose config names its own files
_NAMED_FILES = ("tokenizer", "source_tokenizer", "samples")
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
_WRAPPERS = re.compile(r"^(module\.)+|_orig_mod\.")  # of data parallelism, and torch.compile


def read_json(path: Path, kind: type = dict) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise CheckpointError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, kind):
        raise CheckpointError(f"{path} must hold a JSON {'object' if kind is dict else 'array'}")
    return content


def optional_json(path: Path) -> dict[str, Any]:
    """Empty where there is no such file."""
    return read_json(path) if path.is_file() else {}


def weight_files(folder: Path, names: Sequence[str] = WEIGHT_FILES) -> list[Path]:
    for name in names:
        if (folder / name).is_file():
            return [folder / name]
        if shards := optional_json(folder / f"{name}.index.json").get("weight_map"):
            return [folder / Path(shard).name for shard in sorted(set(shards.values()))]
    return []


def sentence_config(folder: Path) -> str:
    """The file of sentence-transformers' first module, which once had its family's name."""
    found = (path.name for path in sorted(folder.glob("sentence_*_config.json")))
    return next(found, "sentence_bert_config.json")


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


class Checkpoint:
    def __init__(self, folder: Path, has_weights: bool = True) -> None:
        """Without its weights, it tells whether they are worth downloading."""
        self.folder, self.has_weights = folder, has_weights
        if not self.file("config.json").is_file():
            raise CheckpointError(f"{folder} is not a checkpoint: it has no config.json")
        self.config = self.json("config.json")

    def file(self, name: str) -> Path:
        return self.folder / name

    def json(self, name: str) -> dict[str, Any]:
        return optional_json(self.file(name))

    @property
    def folders(self) -> list[Path]:
        """Those that it is read from."""
        return [self.folder]

    @property
    def sentence_config(self) -> str:
        return sentence_config(self.file("modules.json").parent)

    @property
    def is_imported(self) -> bool:
        return self.config.get("model_type") == IMPORTED

    def named_file(self, setting: str) -> Path:
        name = self.config.get(setting)
        if (
            not isinstance(name, str)
            or Path(name).name != name
            or not (self.folder / name).is_file()
        ):
            raise CheckpointError(
                f"config.json: {setting} must name a file beside it, not {name!r}"
            )
        return self.folder / name

    def shape(self, name: str) -> tuple[int, ...]:
        if name not in self or not self.tensors[name].shape:
            like = difflib.get_close_matches(name, self.tensors, cutoff=0)
            raise CheckpointError(f"The weights have no {name}. They have {', '.join(like)}.")
        return self.tensors[name].shape

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def first(self, *names: str) -> str:
        """Tied weights are stored under any one of their names."""
        return next((name for name in names if name in self), names[0])

    def prefix(self, *prefixes: str) -> str:
        """The first that its names have. A model that was saved without its head has none."""
        found = (each for each in prefixes if any(name.startswith(each) for name in self.tensors))
        return next(found, "")

    def faults(self, weights: Iterable[Weight]) -> list[str]:
        faults = []
        for name, shape in {w.name: w.stored_shape or w.shape for w in weights}.items():
            if not (stored := self.tensors.get(name)):
                faults.append(f"{name} is missing")
            elif stored.shape != shape:
                faults.append(f"{name} has shape {stored.shape}, not {shape}")
            elif not stored.is_float:
                faults.append(f"{name} is quantized: export the unquantized checkpoint")
        return faults

    def require(self, weights: Iterable[Weight]) -> None:
        """Refuses the checkpoint, listing every weight that is missing or has another shape."""
        if self.has_weights and (faults := self.faults(weights)):
            raise CheckpointError("The weights do not match config.json:\n  " + "\n  ".join(faults))

    def read(self, weight: Weight) -> NDArray[np.float32]:
        values = self._read_whole(weight)
        if not np.isfinite(values).all():
            raise CheckpointError(f"{weight.name} holds NaN or infinite values")
        values = values.reshape(-1, *weight.shape[1:])
        values = values[weight.first_row : weight.first_row + weight.shape[0]]
        values = values[list(weight.row_order)] if weight.row_order else values
        values = values + np.float32(weight.offset) if weight.offset else values
        return values if weight.scale == 1 else values * np.float32(weight.scale)

    def _read_whole(self, weight: Weight) -> NDArray[np.float32]:
        """A linear layer's is [outputs, inputs]."""
        values = self.tensors[weight.name].read()
        return values.swapaxes(-2, -1) if weight.transposed else values

    def digest(self) -> str:
        """Names the content of every file that export reads."""
        digest = hashlib.sha256()
        small = sorted(path for pattern in SMALL_FILES for path in self.folder.glob(pattern))
        if self.is_imported:
            small += [self.named_file(name) for name in _NAMED_FILES if self.config.get(name)]
        for path in filter(Path.is_file, [*small, *self._weight_files]):
            with path.open("rb") as file:
                digest.update(bytes(path.relative_to(self.folder)))
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @property
    def weight_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._weight_files)

    @cached_property
    def _weight_files(self) -> list[Path]:
        if not self.has_weights:
            return []
        if self.is_imported:
            return [self.named_file("weights")]
        if not (files := weight_files(self.folder)):
            raise CheckpointError(f"{self.folder} has no {' or '.join(WEIGHT_FILES)}")
        return files + self._module_files

    @property
    def _module_files(self) -> list[Path]:
        modules = sorted(self.folder.glob("[0-9]_*/"))
        return [file for module in modules for file in weight_files(module)]

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        return self._list_tensors()

    def _list_tensors(self) -> dict[str, StoredTensor]:
        """A module's names start with its folder: `2_Dense/linear.weight`."""
        tensors = {}
        for path in self._weight_files:
            module = "" if path.parent == self.folder else f"{path.parent.name}/"
            for name, tensor in list_tensors(path).items():
                for old, new in _OLD_NAMES.items():
                    name = name.replace(old, new)
                # An imported model's config names its weights as they are stored.
                tensors[module + (name if self.is_imported else unwrapped(name))] = tensor
        return tensors
