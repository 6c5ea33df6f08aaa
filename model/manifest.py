"""A bundle's manifest: the contract between export and the server. See docs/bundles.md."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from octavo.model.errors import BundleError

FORMAT = 2
MANIFEST_FILE = "octavo.json"
WEIGHTS_FILE = "weights.bin"
ATTENTION_FILE = "attention.onnx"
TOKENIZER_FILE = "tokenizer.json"
SOURCE_TOKENIZER_FILE = "source_tokenizer.json"  # where the source has a vocabulary of its own
REMEDY = "Copy or export the bundle again. If it is in the cache folder, remove it."

DeviceKind = Literal["cpu", "cuda"]
Precision = Literal["fp32", "fp16", "bf16", "int8", "int4"]
Length = Annotated[int, Field(ge=0, lt=2**31)]
Scoring = Literal["softmax", "sigmoid", "none"]
Pooling = Literal["first", "last", "mean", "max", "mean_sqrt"]
MapKind = Literal["encoder", "decoder", "cross"]
DEVICES: dict[Precision, tuple[DeviceKind, ...]] = {
    "fp32": ("cpu",),
    "int8": ("cpu",),
    "fp16": ("cuda",),
    "bf16": ("cuda",),
    "int4": ("cpu", "cuda"),
}


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class CacheLayout(_Record):
    """Each decoder layer has a tensor of keys and one of values, with pages on the first axis."""

    dtype: Literal["float32", "float16", "bfloat16"]
    page_size: PositiveInt
    layers: int = Field(gt=0, le=4096)
    key_page: tuple[PositiveInt, PositiveInt, PositiveInt]
    value_page: tuple[PositiveInt, PositiveInt, PositiveInt]

    @property
    def page_bytes(self) -> int:
        first, second, third = self.key_page
        return 2 * self.layers * first * second * third * (4 if self.dtype == "float32" else 2)

    def tensors(self) -> dict[str, tuple[int, int, int]]:
        """The page shape of each graph input. A graph that writes one outputs `written(name)`."""
        return {
            name: shape
            for layer in range(self.layers)
            for name, shape in zip(
                cache_names(layer), (self.key_page, self.value_page), strict=True
            )
        }


def cache_names(layer: int) -> tuple[str, str]:
    return f"keys.{layer}", f"values.{layer}"


def written(name: str) -> str:
    return f"{name}.written"


def map_name(kind: MapKind, layer: int) -> str:
    """The output of attention.onnx that has a layer's weights, as [heads, queries, keys]."""
    return f"{kind}.{layer}"


class MapCounts(_Record):
    layers: int = Field(gt=0, le=4096)
    heads: int = Field(gt=0, le=4096)


class GenerationDefaults(_Record):
    """What a request inherits. Lengths count new tokens, but for the two `_length` fields."""

    end_tokens: tuple[NonNegativeInt, ...] = ()
    start_token: NonNegativeInt | None = None
    forced_first_token: NonNegativeInt | None = None
    forced_last_token: NonNegativeInt | None = None
    banned_tokens: tuple[NonNegativeInt, ...] = ()
    max_tokens: PositiveInt | None = None
    min_tokens: NonNegativeInt | None = None
    max_length: PositiveInt | None = None  # with the prompt, or an encoder-decoder's start token
    min_length: NonNegativeInt = 0
    temperature: float = Field(default=0.0, ge=0)
    top_k: NonNegativeInt = 0
    top_p: float = Field(default=1.0, gt=0, le=1)
    min_p: float | None = Field(default=None, ge=0, le=1)
    repetition_penalty: float = Field(default=1.0, gt=0)
    no_repeat_ngram_size: NonNegativeInt = 0
    num_beams: PositiveInt = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    renormalize_logits: bool = False  # beams score by a log-softmax taken again after the bans

    def named_tokens(self) -> list[int]:
        single = self.start_token, self.forced_first_token, self.forced_last_token
        return [
            token for token in (*single, *self.end_tokens, *self.banned_tokens) if token is not None
        ]


class EncoderTask(_Record):
    """What an encoder-only model does. Its graph gives a row per text, or per token."""

    name: Literal["embed", "classify", "tag", "answer"]
    size: PositiveInt  # of a row
    labels: tuple[str, ...] = ()
    scoring: Scoring = "none"
    pooling: Pooling | None = None  # not every bundle that pools says how
    prompts: dict[str, str] = {}  # prefixes that a call may ask for, by name
    mask_token: NonNegativeInt | None = None  # where it also fills masks, with fill.onnx

    @property
    def is_per_token(self) -> bool:
        return self.name in ("tag", "answer")


class Direction(_Record):
    """One pair of languages that a model translates, and how it is asked for that."""

    source: str  # empty where the checkpoint does not say
    target: str
    prefix: str = ""  # goes before each sentence
    first_token: NonNegativeInt | None = None  # starts each translation
    source_token: NonNegativeInt | None = None  # takes the place of each source's first token
    ends_source: bool = False  # or of its last
    is_default: bool = False  # it is chosen where a call's languages leave a choice


class LanguageTags(_Record):
    """A model that translates between any two languages. Sources and targets each have a tag."""

    tokens: dict[str, NonNegativeInt]  # by language
    source: str  # where a call names none
    target: str = ""
    ends_source: bool = False  # the tag is a source's last token, and not its first


class Speech(_Record):
    """What a model that reads audio is told, in the tokens that its decoder starts from."""

    mel_bands: int = Field(gt=0, le=512)
    languages: dict[str, NonNegativeInt]  # none in an English-only model
    language: str = ""  # where a call names none. Without it, that is detected.
    translates: bool = False  # where a call does not say
    transcribe_token: NonNegativeInt
    translate_token: NonNegativeInt
    previous_token: NonNegativeInt  # opens a prompt
    no_timestamps_token: PositiveInt
    first_bans: tuple[NonNegativeInt, ...] = ()  # an answer starts with none of these
    latest_first_timestamp: NonNegativeInt | None = None  # counted from the first

    @property
    def no_speech_token(self) -> int:
        return self.no_timestamps_token - 1

    @property
    def first_timestamp(self) -> int:
        """Every token from here on is a timestamp."""
        return self.no_timestamps_token + 1

    @property
    def spoken(self) -> list[str]:
        return sorted(self.languages) or ["en"]

    def task_tokens(self, language: str, translates: bool) -> list[int]:
        task = self.translate_token if translates else self.transcribe_token
        return [self.languages[language], task] if self.languages else []

    def named_tokens(self) -> list[int]:
        tasks = self.transcribe_token, self.translate_token, self.previous_token
        return [*self.languages.values(), *tasks, self.first_timestamp, *self.first_bans]


class Probe(_Record):
    """An input, and some of the fp32 model's outputs for it."""

    source: tuple[NonNegativeInt, ...]  # for audio, the numbers that its features are made from
    tokens: tuple[NonNegativeInt, ...]  # the decoder's; without one, the source's token types
    indices: tuple[NonNegativeInt, ...]  # into the flattened log-probabilities, or encodings
    values: tuple[float, ...]
    tolerance: float = Field(gt=0)  # on the mean absolute difference


class Manifest(_Record):
    format: Literal[1, 2] = 2
    name: str
    family: str
    device: DeviceKind
    precision: Precision
    # Only bundles with LinearV1 set these two.
    balanced: bool = False  # whether its int8 layers have SmoothQuant scaling
    wide_layers: tuple[str, ...] = ()  # the kinds of layer that an int8 bundle keeps in fp32
    vocabulary_size: int = Field(gt=0, le=2**24)
    source_vocabulary_size: PositiveInt | None = None  # with a source tokenizer
    # The source tokenizer only splits. What it cannot number is looked up in the other one.
    source_shares_ids: bool = False
    # Marian splits each side in its own way. Without this, a target would be split as a source.
    has_target_pieces: bool = False
    truncation_side: Literal["left", "right"] = "right"  # where a source is cut
    max_source_tokens: Length  # 0 without an encoder
    context_length: Length  # 0 without a decoder
    cache: CacheLayout | None  # with a decoder
    task: EncoderTask | None = None  # without one
    selection_version: Literal[1, 2] = 1  # 2 adds min-p, biases and the scoring of given tokens
    generation: GenerationDefaults
    prefix: str = ""  # goes before each text
    language_tags: tuple[str, ...] = ()  # such as >>it<<, with which a source may start
    languages: tuple[Direction, ...] = ()
    any_pair: LanguageTags | None = None  # then `languages` has those from its usual source
    speech: Speech | None = None  # where the source is audio
    attention: dict[MapKind, MapCounts] = {}  # what attention.onnx gives
    chat_template: str | None = None
    special_tokens: dict[str, str] = {}  # such as bos_token, for the chat template
    file_sizes: dict[str, NonNegativeInt] = {}
    file_digests: dict[str, str] = {}  # from format 2 on
    digest: str = ""  # see digests.py
    divergence: float | None = None  # from fp32, as export measured it
    probe: Probe | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.cache is None) == (self.task is None) or self.device not in DEVICES[
            self.precision
        ]:
            raise ValueError(
                "it needs either a cache or a task, and a precision that its device has"
            )
        firsts = [t for each in self.languages for t in (each.first_token, each.source_token) if t]
        firsts += self.any_pair.tokens.values() if self.any_pair else ()
        firsts += self.speech.named_tokens() if self.speech else ()
        for token in (*self.generation.named_tokens(), *firsts):
            if token >= self.vocabulary_size:
                raise ValueError(f"its generation defaults name token {token}, which it lacks")
        if self.cache and self.max_source_tokens and self.generation.start_token is None:
            raise ValueError("an encoder-decoder needs a start token")
        if self.cache and self.context_length < 2:
            raise ValueError("its context has no room for a prompt and an answer")
        if (
            self.task
            and self.task.name in ("classify", "tag")
            and len(self.task.labels) != self.task.size
        ):
            raise ValueError("it needs a label for each of its scores")
        return self

    @property
    def kind(self) -> str:
        if self.task:
            return "encoder-only"
        return "encoder-decoder" if self.max_source_tokens else "decoder-only"

    @property
    def layout(self) -> CacheLayout:
        assert self.cache, "only a model that generates has a cache"
        return self.cache

    @property
    def mask_token(self) -> int | None:
        return self.task.mask_token if self.task else None

    def write(self, folder: Path) -> None:
        """With no field that it was not given, since its digest covers those that are stored."""
        content = self.model_dump_json(indent=1, exclude_unset=True)
        (folder / MANIFEST_FILE).write_text(content, encoding="utf-8")


def is_bundle(folder: Path) -> bool:
    return (folder / MANIFEST_FILE).is_file()


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a bundle whose files are all there, at their full size."""
    path = folder / MANIFEST_FILE
    for file in folder.glob("*"):
        if not Path(os.path.realpath(file)).is_relative_to(folder.resolve()):
            raise BundleError(f"{file} links to a place outside its folder. Put a copy there.")
    try:
        content = json.loads(path.read_bytes())
        json.dumps(content, ensure_ascii=False).encode()  # JSON can spell text that is not Unicode
        version = content.get("format") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise BundleError(
                f"{folder} has bundle format {version}, and this Octavo reads up to {FORMAT}. "
                "Upgrade Octavo, or export the model again with this version."
            )
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        raise BundleError(f"{path} is damaged: {field}: {fault['msg']}. {REMEDY}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise BundleError(f"{path} cannot be read: {error}. {REMEDY}") from error
    files = {file.name: file for file in folder.iterdir()}
    for name, size in manifest.file_sizes.items():
        if Path(name).name != name:
            raise BundleError(f"{path} names a file outside its folder: {name!r}")
        if name not in files or not files[name].is_file() or files[name].stat().st_size != size:
            raise BundleError(
                f"{name!r} in {folder} is missing or truncated: it should have {size} bytes. "
                + REMEDY
            )
    return manifest
