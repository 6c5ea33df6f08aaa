"""Decides all that a bundle will be, from a checkpoint's small files and its user's changes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from octavo.model import families
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.families.sentence_modules import default_prompt
from octavo.model.generation_config import read_defaults, read_settings
from octavo.model.languages import find_directions, with_usual_target
from octavo.model.manifest import Direction, GenerationDefaults, LanguageTags, Speech
from octavo.model.spec import EncoderHead, Learned, Transformer
from octavo.model.speech_config import read_speech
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
    context_length: int | None = None


class Plan(NamedTuple):
    spec: Transformer
    text: TokenizerFiles
    generation: GenerationDefaults
    prefix: str
    languages: tuple[Direction, ...]
    any_pair: LanguageTags | None
    speech: Speech | None
    notes: list[str]  # for whoever exports it


def plan_bundle(checkpoint: Checkpoint, given: Customization) -> Plan:
    """Raises CheckpointError for all that is not supported."""
    spec = _limit_sources(families.describe(checkpoint), given.max_source_tokens)
    spec, notes = _limit_context(spec, given.context_length)
    *adapter, folder = [given.tokenizer] if given.tokenizer else checkpoint.folders
    text = TokenizerFiles(folder, checkpoint.config["model_type"], *adapter)
    generation = _generation_defaults(checkpoint, spec, text, given.generation_config)
    if spec.mel_bands:
        speech = _plan_speech(checkpoint, spec, text, given)
        return Plan(spec, text, generation, "", (), None, speech, notes)
    translates = spec.encoder and spec.generator
    if given.languages and not translates:
        raise CheckpointError("--languages applies to encoder-decoders")
    languages = find_directions(checkpoint, text, given.languages) if translates else ()
    is_open = translates and not (given.languages or checkpoint.config.get("languages"))
    any_pair = with_usual_target(text, generation.forced_first_token) if is_open else None
    sizes = [stack.embedding.shape[0] for stack in spec.stacks]
    if sizes[0] != sizes[-1] and not text.source_tokenizer:
        raise CheckpointError(
            f"The embeddings have {sizes[0]} and {sizes[-1]} tokens: name a source_tokenizer"
        )
    prefix = default_prompt(checkpoint) if given.prefix is None else given.prefix
    spec = _with_mask_token(spec, text)
    return Plan(spec, text, generation, prefix, languages, any_pair, None, notes)


def _plan_speech(
    checkpoint: Checkpoint, spec: Transformer, text: TokenizerFiles, given: Customization
) -> Speech:
    for name in ("max_source_tokens", "prefix", "languages"):
        if getattr(given, name):
            flag = name.replace("_", "-")
            raise CheckpointError(f"--{flag} applies to models that read text, and not audio")
    settings = read_settings(checkpoint, given.generation_config, hears=True)
    speech = read_speech(settings, text.tokenizer, spec.mel_bands, spec.vocabulary)
    _check_tokens(speech.named_tokens(), spec)
    return speech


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


def _limit_context(spec: Transformer, length: int | None) -> tuple[Transformer, list[str]]:
    if not (decoder := spec.generator):
        if length:
            raise CheckpointError("--context-length applies to models that generate")
        return spec, []
    usual, (most, rotary) = decoder.max_length, decoder.long_context or (decoder.max_length, None)
    if length is None:
        note = f"its context is {usual} tokens; --context-length raises that to up to {most}"
        return spec, [note] if rotary else []
    if length > most:
        raise CheckpointError(f"--context-length is {length}, and the model has at most {most}")
    if length <= usual:
        return replace(spec, decoder=replace(decoder, max_length=length)), []
    layers = (replace(x, attention=replace(x.attention, rotary=rotary)) for x in decoder.layers)
    note = (
        f"it rotates every position as for a long context, so answers within {usual} tokens "
        "differ from those of transformers"
    )
    return replace(spec, decoder=replace(decoder, max_length=length, layers=(*layers,))), [note]


def _with_mask_token(spec: Transformer, text: TokenizerFiles) -> Transformer:
    if not (isinstance(head := spec.head, EncoderHead) and head.masked):
        return spec
    token = text.special_id("mask_token", "[MASK]", "<mask>")
    if token is None or token >= spec.vocabulary:
        return replace(spec, head=replace(head, masked=None))
    task = head.task.model_copy(update={"mask_token": token})
    return replace(spec, head=replace(head, task=task))


def _generation_defaults(
    checkpoint: Checkpoint, spec: Transformer, text: TokenizerFiles, overrides: Mapping[str, Any]
) -> GenerationDefaults:
    if not spec.generator:
        if overrides:
            raise CheckpointError("--generation-config applies to models that generate")
        return GenerationDefaults()
    turn_end = text.special_id("eos_token") if text.chat_template else None
    applies = turn_end is not None and turn_end < spec.vocabulary
    settings = read_settings(checkpoint, overrides, hears=bool(spec.mel_bands))
    generation = read_defaults(
        settings, turn_end if applies and "eos_token_id" not in overrides else None
    )
    if spec.encoder and generation.start_token is None:
        raise CheckpointError(
            "The checkpoint sets no decoder_start_token_id. Set it in a --generation-config file."
        )
    _check_tokens(generation.named_tokens(), spec)
    return generation


def _check_tokens(tokens: Sequence[int], spec: Transformer) -> None:
    for token in tokens:
        if token >= spec.vocabulary:
            raise CheckpointError(
                f"The generation settings name token {token}, of only {spec.vocabulary}"
            )
