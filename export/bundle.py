"""Writes a checkpoint into a folder as a bundle. Measuring it is left to whoever can run it."""

import hashlib
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from octavo.export.graphs import Graphs
from octavo.export.weights_file import WeightsFile
from octavo.model import families
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.generation_config import read_defaults
from octavo.model.manifest import (
    DEVICES,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    GenerationDefaults,
    Manifest,
    Precision,
)
from octavo.model.spec import Transformer
from octavo.model.tokenizer import read_chat_template, read_special_tokens, read_tokenizer


@dataclass(frozen=True)
class Customization:
    """What the user changes about the checkpoint."""

    name: str
    max_source_tokens: int | None = None
    generation_config: Mapping[str, Any] = field(default_factory=dict)


def write_bundle(
    checkpoint: Checkpoint,
    folder: Path,
    precision: Precision,
    customization: Customization,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Manifest:
    spec = _customize(families.describe(checkpoint), customization)
    generation = read_defaults(checkpoint, customization.generation_config)
    _check_tokens(generation, spec)
    tokenizer = read_tokenizer(checkpoint)

    folder.mkdir()
    tokenizer.save(str(folder / TOKENIZER_FILE), pretty=False)
    layers = sum(len(stack.layers) for stack in spec.stacks)
    done = itertools.count(1)
    with (folder / WEIGHTS_FILE).open("wb") as file:
        graphs = Graphs(
            spec,
            checkpoint,
            WeightsFile(file),
            precision,
            lambda: on_progress(min(1, next(done) / layers)),
        )
        for name, graph in graphs.build():
            (folder / f"{name}.onnx").write_bytes(
                ir.to_proto(graph.model(name)).SerializeToString()
            )

    files = sorted(folder.iterdir())
    manifest = Manifest(
        name=customization.name,
        family=checkpoint.config["model_type"],
        kind="encoder-decoder" if spec.encoder else "decoder-only",
        device=DEVICES[precision],
        precision=precision,
        vocabulary_size=spec.vocabulary,
        max_source_tokens=spec.encoder.max_length if spec.encoder else 0,
        context_length=spec.decoder.max_length,
        cache=graphs.layout,
        generation=generation,
        chat_template=read_chat_template(checkpoint),
        special_tokens=read_special_tokens(checkpoint),
        file_sizes={path.name: path.stat().st_size for path in files},
    )
    digest = hashlib.sha256(manifest.model_dump_json(exclude={"name"}).encode())
    for path in files:
        with path.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
    manifest = manifest.model_copy(update={"digest": f"sha256:{digest.hexdigest()}"})
    manifest.write(folder)
    return manifest


def _customize(spec: Transformer, customization: Customization) -> Transformer:
    if customization.max_source_tokens is None:
        return spec
    if not spec.encoder:
        raise CheckpointError("--max-source-tokens applies to models that have an encoder")
    return replace(spec, encoder=replace(spec.encoder, max_length=customization.max_source_tokens))


def _check_tokens(generation: GenerationDefaults, spec: Transformer) -> None:
    if spec.encoder and generation.start_token is None:
        raise CheckpointError("The checkpoint sets no decoder_start_token_id")
    single = generation.start_token, generation.forced_first_token, generation.forced_last_token
    vocabulary = spec.vocabulary
    for token in (*single, *generation.end_tokens, *generation.banned_tokens):
        if token is not None and token >= vocabulary:
            raise CheckpointError(
                f"The generation settings name token {token}, and the vocabulary has {vocabulary}"
            )
