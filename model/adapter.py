"""A PEFT LoRA adapter with its base model, merged a tensor at a time as they are read."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octavo.model.checkpoint import ADAPTER_CONFIG, Checkpoint, read_json, unwrapped, weight_files
from octavo.model.errors import CheckpointError
from octavo.model.families.config import Config
from octavo.model.spec import Weight
from octavo.model.tensor_files import StoredTensor

ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_REMEDY = (
    "Merge it with PEFT's merge_and_unload(), save that with save_pretrained(), and export it."
)
# What is honoured, what only training reads, and what shows in the names of the adapter's tensors.
_KNOWN = (
    *("peft_type", "peft_version", "task_type", "base_model_name_or_path", "revision"),
    *("auto_mapping", "inference_mode", "r", "rank_pattern", "lora_alpha", "alpha_pattern"),
    *("use_rslora", "use_dora", "lora_dropout", "fan_in_fan_out", "bias", "modules_to_save"),
    *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
    *("init_lora_weights", "eva_config", "megatron_core", "qalora_group_size"),
    *("ensure_weight_tying", "runtime_config"),
)
_LEAVE_THE_BASE_ALONE = (True, False, "gaussian", "eva", "orthogonal")  # ways to initialize
_HEADS = {
    "SEQ_CLS": "SequenceClassification",
    "TOKEN_CLS": "TokenClassification",
    "QUESTION_ANS": "QuestionAnswering",
}
_LABEL_LAYERS = ("classifier", "classifier.out_proj", "classification_head.out_proj")
_IDLE = re.compile(r"pooler\.|vision_tower\.|multi_modal_projector\.")  # where we leave them out
_LORA_PART = re.compile(r"(.+)\.lora_(A|B|magnitude_vector)(?:\.weight)?")


def read_adapter_config(folder: Path) -> Config:
    """Refuses an adapter that is more than a sum of its base's weights and its own."""
    settings = read_json(folder / ADAPTER_CONFIG)
    config = Config(settings, ADAPTER_CONFIG)
    try:
        config.expect("peft_type", "LORA")
        if settings.get("init_lora_weights", True) not in _LEAVE_THE_BASE_ALONE:
            config.expect("init_lora_weights", True)
        config.expect_off(*_KNOWN)
    except CheckpointError as error:
        raise CheckpointError(f"{error}. {_REMEDY}") from error
    return config


def _bare(name: str) -> str:
    return re.sub(r"^((language_)?model\.)+", "", name)


class AdaptedCheckpoint(Checkpoint):
    """A file in the adapter's folder wins over the base's."""

    def __init__(self, folder: Path, base: Checkpoint) -> None:
        self._base, self._settings = base, read_adapter_config(folder)
        if base.config.get("quantization_config"):
            raise CheckpointError(
                "The adapter's base model is quantized. Name the unquantized one with `export "
                "--base-model`."
            )
        super().__init__(folder, base.has_weights)
        self.config = self.config | self._head_settings()

    def file(self, name: str) -> Path:
        return own if (own := self.folder / name).is_file() else self._base.file(name)

    @property
    def folders(self) -> list[Path]:
        return [self.folder, self._base.folder]

    def digest(self) -> str:
        return hashlib.sha256(f"{super().digest()} {self._base.digest()}".encode()).hexdigest()

    def require(self, weights: Iterable[Weight]) -> None:
        """Also refuses a change that would be lost, or would reach a layer that is tied to it."""
        super().require(weights := list(weights))
        if self.has_weights and not self._own:
            raise CheckpointError(f"The adapter in {self.folder} is empty. Save it again.")
        used = {weight.name for weight in weights}
        uses = Counter(weight.name for weight in weights if not weight.first_row)
        for name in (*self._updates, *self._replaced):
            is_lost = name not in used and not _IDLE.search(name)
            if (is_lost or uses[name] > 1) and self._is_changed(name):
                why = "is not a weight of its own here" if is_lost else "is tied to another layer"
                raise CheckpointError(f"The adapter changes {name}, which {why}. {_REMEDY}")

    @cached_property
    def _weight_files(self) -> list[Path]:
        if not self.has_weights:
            return []
        if not (files := weight_files(self.folder, ADAPTER_FILES)):
            raise CheckpointError(f"{self.folder} has no {' or '.join(ADAPTER_FILES)}")
        return files + self._module_files

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        return self._base.tensors | self._replaced

    @cached_property
    def _own(self) -> dict[str, StoredTensor]:
        return {
            unwrapped(name.removeprefix("base_model.model.")).replace(".base_layer.", "."): tensor
            for name, tensor in self._list_tensors().items()
        }

    @cached_property
    def _replaced(self) -> dict[str, StoredTensor]:
        """The tensors that it has whole, such as a new head."""
        whole = (name for name in self._own if not _LORA_PART.fullmatch(name))
        return {self._name_in_base(name): self._own[name] for name in whole}

    @cached_property
    def _updates(self) -> dict[str, tuple[str, dict[str, StoredTensor]]]:
        """By the weight that it is added to: a module's own name, and its parts."""
        parts: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
        for name, tensor in self._own.items():
            if match := _LORA_PART.fullmatch(name):
                parts[match[1]][match[2]] = tensor
        return {self._name_in_base(f"{name}.weight"): (name, parts[name]) for name in parts}

    def _name_in_base(self, name: str) -> str:
        """Either may lack the prefix that a head brings, and transformers has moved others."""
        base = self._base.tensors
        if name in base:
            return name
        for stored in base:
            if _bare(name) == _bare(stored) or name.partition(".")[2] == stored:
                return stored
        return next((stored for stored in base if stored.partition(".")[2] == name), name)

    def _is_changed(self, name: str) -> bool:
        """PEFT saves the embeddings whole wherever they might have changed."""
        if name in self._updates or name not in self._base:
            return True
        return not np.array_equal(self.tensors[name].read(), self._base.tensors[name].read())

    def _head_settings(self) -> dict[str, Any]:
        """PEFT saves a new head's weights, and not the config that it was made with."""
        if not (head := _HEADS.get(self._settings.text("task_type", ""))):
            return {}
        own = Config(self.config).architecture
        settings: dict[str, Any] = {"architectures": [f"{own.partition('For')[0]}For{head}"]}
        last = self.first(*(f"{name}.bias" for name in _LABEL_LAYERS))
        if last in self and (count := self.shape(last)[0]) != len(self.config.get("id2label", ())):
            settings |= {"id2label": None, "num_labels": count}
        return settings

    def _read_whole(self, weight: Weight) -> NDArray[np.float32]:
        values = super()._read_whole(weight)
        if weight.name not in self._updates:
            return values
        module, parts = self._updates[weight.name]
        rank = parts["A"].shape[0] if "A" in parts else 0
        is_dora = self._settings.flag("use_dora", False)
        shapes = {"A": (rank, values.shape[-1]), "B": (len(values), rank)}
        expected = shapes | ({"magnitude_vector": (len(values),)} if is_dora else {})
        if not rank or {part: tensor.shape for part, tensor in parts.items()} != expected:
            raise CheckpointError(
                f"The adapter's {module} is incomplete, or does not fit {weight.name}. Is this its "
                "base model?"
            )
        divisor = rank**0.5 if self._settings.flag("use_rslora", False) else rank
        scale = np.float32(self._alpha_of(module) / divisor)
        values = values + scale * (parts["B"].read() @ parts["A"].read())
        if is_dora:  # it learns each output's length apart
            values *= (parts["magnitude_vector"].read() / np.linalg.norm(values, axis=1))[:, None]
        return values

    def _alpha_of(self, module: str) -> float:
        patterns = self._settings.section("alpha_pattern")
        for pattern in self.json(ADAPTER_CONFIG).get("alpha_pattern") or ():
            try:
                if re.fullmatch(rf"(.*\.)?(?:{pattern})", module):
                    return patterns.number(pattern)
            except re.error as error:
                raise CheckpointError(f"{ADAPTER_CONFIG}: alpha_pattern: {error}") from error
        return self._settings.number("lora_alpha", 8)
