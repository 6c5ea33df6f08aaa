"""Writes a checkpoint into a folder as a bundle. Measuring it is left to whoever can run it."""

import itertools
from collections.abc import Callable, Collection
from pathlib import Path

import onnx_ir as ir

from octavo.export.graphs.encoding import Encoding, Role
from octavo.export.graphs.weights_file import WeightsFile
from octavo.export.graphs.wiring import Graphs
from octavo.export.operators.balancing import Calibration
from octavo.export.plan import Customization, plan_bundle
from octavo.model.checkpoint import Checkpoint
from octavo.model.digests import sealed
from octavo.model.manifest import (
    DEVICES,
    SOURCE_TOKENIZER_FILE,
    TOKENIZER_FILE,
    WEIGHTS_FILE,
    DeviceKind,
    Manifest,
    MapCounts,
    MapKind,
    Precision,
)
from octavo.model.spec import EncoderHead, Stack, Transformer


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
    plan = plan_bundle(checkpoint, customization)
    spec, text = plan.spec, plan.text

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
        family=checkpoint.config["model_type"],
        device=encoding.device,
        precision=precision,
        vocabulary_size=spec.vocabulary,
        source_vocabulary_size=spec.stacks[0].embedding.shape[0] if text.source_tokenizer else None,
        source_shares_ids=text.source_shares_ids,
        has_target_pieces=text.has_target_pieces,
        truncation_side=text.truncation_side,
        max_source_tokens=spec.encoder.max_length if spec.encoder else 0,
        context_length=spec.generator.max_length if spec.generator else 0,
        cache=graphs.layout,
        selection_version=2,
        task=spec.head.task if isinstance(spec.head, EncoderHead) else None,
        generation=plan.generation,
        prefix=plan.prefix,
        chat_template=text.chat_template,
        special_tokens=text.special_tokens,
        language_tags=tuple(text.language_tags),
        languages=plan.languages,
        any_pair=plan.any_pair,
        speech=plan.speech,
        attention={} if plan.speech else _count_maps(spec),
    )
    manifest = sealed(manifest, folder)
    manifest.write(folder)
    return manifest


def _count_maps(spec: Transformer) -> dict[MapKind, MapCounts]:
    stacks: dict[MapKind, Stack | None] = {
        "encoder": spec.encoder,
        "decoder": spec.generator,
        "cross": spec.encoder and spec.generator,
    }
    return {
        kind: MapCounts(layers=len(stack.layers), heads=stack.heads.count)
        for kind, stack in stacks.items()
        if stack
    }
