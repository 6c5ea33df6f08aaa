"""Writes a checkpoint into a folder as a bundle. Measuring it is left to whoever can run it."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir

from octavo.export.graphs.encoding import Encoding, Role
from octavo.export.graphs.weights_file import WeightsFile
from octavo.export.graphs.wiring import Graphs
from octavo.export.operators.balancing import Calibration
from octavo.model import families
from octavo.model.checkpoint import Checkpoint
from octavo.model.digests import sealed
from octavo.model.errors import CheckpointError
from octavo.model.generation_config import read_defaults
from octavo.model.languages import find_directions
from octavo.model.manifest import (
    DEVICES,
    SOURCE_TOKENIZER_FILE,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    DeviceKind,
    Direction,
    GenerationDefaults,
    Manifest,
    MapCounts,
    MapKind,
    Precision,
)
from octavo.model.spec import EncoderHead, Learned, Stack, Transformer
from octavo.model.tokenizers import TokenizerFiles


@dataclass(frozen=True)
class Customization:
    """What the user changes about the checkpoint."""

    name: str
    max_source_tokens: int | None = None
    generation_config: Mapping[str, Any] = field(default_factory=dict)
    tokenizer: Path | None = None
    prefix: str | None = None
    languages: Sequence[Direction] = ()


def write_bundle(
    checkpoint: Checkpoint,
    folder: Path,
    precision: Precision,
    customization: Customization,
    on_progress: Callable[[float], None] = lambda share: None,
    device: DeviceKind | None = None,  # for a precision that both have. The default is the CPU.
    calibration: Calibration | None = None,
    full_range: Collection[Role] = (),
) -> Manifest:
    encoding = Encoding(precision, device or DEVICES[precision][0], calibration or {}, full_range)
    spec = _limit_sources(families.describe(checkpoint), customization.max_source_tokens)
    generation = _generation_defaults(checkpoint, spec, customization.generation_config)
    family = checkpoint.config["model_type"]
    text = TokenizerFiles(customization.tokenizer or checkpoint.folder, family)
    translates = spec.encoder and spec.decoder
    if customization.languages and not translates:
        raise CheckpointError("--languages applies to encoder-decoders")
    languages = find_directions(checkpoint, text, customization.languages) if translates else ()
    sizes = [stack.embedding.shape[0] for stack in spec.stacks]
    if sizes[0] != sizes[-1] and not text.source_tokenizer:
        raise CheckpointError(
            f"The embeddings have {sizes[0]} and {sizes[-1]} tokens: name a source_tokenizer"
        )

    folder.mkdir()
    for name, tokenizer in (
        (TOKENIZER_FILE, text.tokenizer),
        (SOURCE_TOKENIZER_FILE, text.source_tokenizer),
    ):
        if tokenizer:
            (folder / name).write_text(tokenizer.to_str(), encoding="utf-8")
    layers, done = sum(len(stack.layers) for stack in spec.stacks), itertools.count(1)
    with (folder / WEIGHTS_FILE).open("wb") as file:
        graphs = Graphs(
            spec,
            checkpoint,
            WeightsFile(file),
            encoding,
            lambda: on_progress(min(1, next(done) / layers)),
        )
        for name, graph in graphs.build():
            (folder / f"{name}.onnx").write_bytes(
                ir.to_proto(graph.model(name)).SerializeToString()
            )

    manifest = Manifest(
        name=customization.name,
        family=family,
        device=encoding.device,
        precision=precision,
        vocabulary_size=spec.vocabulary,
        source_vocabulary_size=sizes[0] if text.source_tokenizer else None,
        max_source_tokens=spec.encoder.max_length if spec.encoder else 0,
        context_length=spec.decoder.max_length if spec.decoder else 0,
        cache=graphs.layout,
        task=spec.head.task if isinstance(spec.head, EncoderHead) else None,
        generation=generation,
        prefix=_default_prefix(checkpoint)
        if customization.prefix is None
        else customization.prefix,
        chat_template=text.chat_template,
        special_tokens=text.special_tokens,
        language_tags=tuple(text.language_tags),
        languages=languages,
        attention=_count_maps(spec),
    )
    manifest = sealed(manifest, folder)
    manifest.write(folder)
    return manifest


def _count_maps(spec: Transformer) -> dict[MapKind, MapCounts]:
    stacks: dict[MapKind, Stack | None] = {
        "encoder": spec.encoder,
        "decoder": spec.decoder,
        "cross": spec.encoder and spec.decoder,
    }
    return {
        kind: MapCounts(layers=len(stack.layers), heads=stack.heads.count)
        for kind, stack in stacks.items()
        if stack
    }


def _limit_sources(spec: Transformer, length: int | None) -> Transformer:
    if length is None:
        return spec
    if not (encoder := spec.encoder):
        raise CheckpointError("--max-source-tokens applies to models that have an encoder")
    if isinstance(encoder.positions, Learned) and length > (
        most := encoder.positions.table.shape[0]
    ):
        raise CheckpointError(
            f"--max-source-tokens is {length}, and the model has {most} positions"
        )
    return replace(spec, encoder=replace(encoder, max_length=length))


def _generation_defaults(
    checkpoint: Checkpoint, spec: Transformer, overrides: Mapping[str, Any]
) -> GenerationDefaults:
    if not spec.decoder:
        if overrides:
            raise CheckpointError("--generation-config applies to models that generate")
        return GenerationDefaults()
    generation = read_defaults(checkpoint, overrides)
    if spec.encoder and generation.start_token is None:
        raise CheckpointError(
            "The checkpoint sets no decoder_start_token_id. Set it in a --generation-config file."
        )
    for token in generation.named_tokens():
        if token >= spec.vocabulary:
            raise CheckpointError(
                f"The generation settings name token {token}, of only {spec.vocabulary}"
            )
    return generation


def _default_prefix(checkpoint: Checkpoint) -> str:
    settings = checkpoint.json("config_sentence_transformers.json")
    return str((settings.get("prompts") or {}).get(settings.get("default_prompt_name"), ""))
