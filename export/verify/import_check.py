"""Holds an imported torch.nn.Transformer to samples of its owner's own forward pass.

Its weights do not say how many heads it has or where it norms, so a wrong config would export.
"""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, ValidationError

from octavo.engine.backends.devices import Cpu
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.probe import log_softmax, outputs_of
from octavo.model.bundle import Bundle
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError, InputError

_TOLERANCE = 2e-3  # on any log-probability. Rounding in fp32 leaves about a hundredth of that.


class _Sample(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    text: str
    source: list[NonNegativeInt]
    target: list[NonNegativeInt] = Field(min_length=3)  # fewer would hardly try the positions
    logits: list[float]  # after the last of `target`


def check_import(checkpoint: Checkpoint, bundle: Bundle) -> None:
    """`bundle` is in fp32."""
    path, manifest = checkpoint.named_file("samples"), bundle.manifest
    backend = open_backend(bundle, Cpu())
    lengths = manifest.max_source_tokens, manifest.context_length
    backend.reserve(sum(map(backend.limits.pages_for, lengths)))
    for number, sample in enumerate(_read_samples(path), 1):
        where = f"{path}, sample {number}"
        _check_tokens(where, sample, bundle)
        actual = outputs_of(backend, manifest, sample.source, sample.target)[-1]
        distance = np.abs(actual - log_softmax(np.array(sample.logits, np.float32))).max()
        if not distance <= _TOLERANCE:
            raise CheckpointError(
                f"{where}: the export's log-probabilities are up to {distance:.3g} from yours. "
                "Check nhead, norm_first, activation, scale_embeddings and positions in "
                "config.json, and that the samples were made in fp32, in eval mode, with a causal "
                "mask and no padding."
            )


def _read_samples(path: Path) -> list[_Sample]:
    try:
        samples = TypeAdapter(list[_Sample]).validate_json(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise CheckpointError(f"{path} is not UTF-8. Save it as that. ({error})") from error
    except ValidationError as error:
        fault = error.errors()[0]
        field = "".join(f"[{part!r}]" for part in fault["loc"])
        raise CheckpointError(f"{path}{field}: {fault['msg']}") from error
    if not samples:
        raise CheckpointError(f"{path} has no samples")
    return samples


def _check_tokens(where: str, sample: _Sample, bundle: Bundle) -> None:
    manifest = bundle.manifest
    try:
        ids = bundle.tokenizer.encode_texts(where, [sample.text], False, prefix="").ids
    except InputError as error:
        raise CheckpointError(str(error)) from error
    if ids != sample.source:
        raise CheckpointError(
            f"{where}: the tokenizer makes {ids} of the text, and your source is {sample.source}. "
            "Check the tokenizers, before_source and after_source in config.json."
        )
    size, start = manifest.vocabulary_size, manifest.generation.start_token
    if sample.target[0] != start:
        raise CheckpointError(f"{where}: the target must start with decoder_start_token_id {start}")
    if max(sample.target) >= size or len(sample.target) > manifest.context_length:
        raise CheckpointError(f"{where}: the target exceeds the vocabulary, or max_tokens")
    if len(sample.logits) != size:
        raise CheckpointError(f"{where}: there are {len(sample.logits)} logits, and {size} tokens")
