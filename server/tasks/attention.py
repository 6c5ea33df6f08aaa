"""Attention maps: which a call asks for, and their weights."""

from collections.abc import Sequence
from typing import NamedTuple

from octavo.engine.backends.probe import Rows
from octavo.engine.jobs import Caller
from octavo.model.errors import quoted
from octavo.model.manifest import MapKind, map_name
from octavo.proto.v1.options import Options
from octavo.server import limits
from octavo.server.errors import CallError, invalid
from octavo.server.models.attention_maps import AttentionMaps, Wanted
from octavo.server.models.served_model import ServedModel
from octavo.server.subprocesses import WorkerEndedError
from octavo.server.tasks.generate import Generate
from octavo.server.tasks.options import DEFAULT_MAX_TOKENS
from octavo.server.tasks.task import Demand, Lane, Lease, Task
from octavo.server.text.prompts import Prompt
from octavo.server.text.stream import token_texts


class MapChoice(NamedTuple):
    """An empty one means all."""

    kinds: Sequence[str] = ()
    layers: Sequence[int] = ()
    heads: Sequence[int] = ()


class Token(NamedTuple):
    id: int
    text: str


class Map(NamedTuple):
    kind: MapKind
    layer: int
    head: int
    weights: Rows  # [queries, keys]


class Maps(NamedTuple):
    encoder_tokens: list[Token]
    decoder_tokens: list[Token]
    maps: list[Map]


class Attend(Task[Maps]):
    """Without a `target`, an encoder-decoder first writes its own."""

    name, field = "attention", "prompt"

    def __init__(
        self, model: ServedModel, prompt: Prompt, target: str | None, choice: MapChoice
    ) -> None:
        super().__init__(model, [prompt])
        self._target, self._asked = target, choice
        self._target_room = min(model.manifest.context_length, limits.MAX_ATTENTION_TOKENS) - 1

    def field_of(self, number: int) -> str:
        return self.field

    @property
    def input_lane(self) -> Lane:
        return "worker"  # even a short prompt has large maps

    def prepare(self, caller: Caller) -> Demand:
        model, manifest = self.model, self.model.manifest
        self._choice = _choose(model, self._asked)
        room = min(
            manifest.max_source_tokens or manifest.context_length, limits.MAX_ATTENTION_TOKENS
        )
        ids = model.prompts.encode_uncut("prompt", self.inputs[0], room)
        self.warnings = model.prompts.losses(self.inputs[0], 0)
        self._source, self._decoded = (ids, []) if "encoder" in manifest.attention else ([], ids)
        if "cross" in manifest.attention:
            target = []
            if self._target is not None:
                target = model.prompts.encode_target("target", self._target, self._target_room)
            self._decoded = decoder_inputs(model, target)
        elif self._target is not None:
            raise invalid("target", "applies to encoder-decoders. Put it in the prompt.")
        self._wanted()  # refuses what is too large already
        return Demand()

    async def run(self, lease: Lease) -> None:
        sees_decoder = any(kind != "encoder" for kind, *_ in self._choice)
        if self._source and sees_decoder and self._target is None:
            options = Options(temperature=0, max_tokens=min(self._target_room, DEFAULT_MAX_TOKENS))
            (piece,) = await lease.complete(Generate(self.model, [self._source], options))
            self._decoded = decoder_inputs(self.model, piece.token_ids)
        else:
            lease.count_input(len(self._source or self._decoded))
        self._weights = await weights_of(
            self.model.attention_maps, self._source, self._decoded, self._wanted()
        )

    def finish(self) -> Maps:
        maps = [
            Map(kind, layer, head, weights)
            for (kind, layer, heads), array in zip(self._choice, self._weights, strict=True)
            for head, weights in zip(heads, array, strict=True)
        ]
        tokenizers = self.model.tokenizer
        sides = (tokenizers.input, self._source), (tokenizers.output, self._decoded)
        encoder_tokens, decoder_tokens = (
            [*map(Token, ids, token_texts(tokenizer, ids, skip_special=False))]
            for tokenizer, ids in sides
        )
        return Maps(encoder_tokens, decoder_tokens, maps)

    def _wanted(self) -> list[Wanted]:
        source, decoded = self._source, self._decoded
        sizes = {
            "encoder": (len(source), len(source)),
            "decoder": (len(decoded), len(decoded)),
            "cross": (len(decoded), len(source)),
        }
        wanted = [Wanted(map_name(kind, n), heads, *sizes[kind]) for kind, n, heads in self._choice]
        count = sum(len(each.heads) * each.rows * each.columns for each in wanted)
        if count > limits.MAX_ATTENTION_WEIGHTS:
            raise CallError(
                "INPUT_TOO_LONG",
                f"The maps have {count} weights, and the limit is {limits.MAX_ATTENTION_WEIGHTS}. "
                "Choose fewer layers, heads or kinds, or a shorter text.",
            )
        return wanted


def decoder_inputs(model: ServedModel, target: list[int]) -> list[int]:
    """Row i of a decoder's map has input i, and chooses token i of the target."""
    defaults = model.manifest.generation
    has_ended = target and target[-1] in defaults.end_tokens
    return [defaults.start_token or 0, *(target[:-1] if has_ended else target)]


async def weights_of(
    maps: AttentionMaps, source: list[int], decoded: list[int], wanted: Sequence[Wanted]
) -> list[Rows]:
    inputs = {"encoder_types": [0] * len(source)}
    for side, tokens in (("encoder", source), ("decoder", decoded)):
        inputs |= {f"{side}_tokens": tokens, f"{side}_positions": [*range(len(tokens))]}
    try:
        return await maps.weights(inputs, wanted)
    except WorkerEndedError as error:
        raise CallError("WORKER_FAILED", "The process for attention maps ended. Retry.") from error


def _choose(model: ServedModel, asked: MapChoice) -> list[tuple[MapKind, int, list[int]]]:
    """Each kind and layer, with its heads."""
    counts = model.manifest.attention
    for field in ("kinds", "layers", "heads"):
        limits.check_count(field, getattr(asked, field), limits.MAX_ATTENTION_MAPS, least=0)
    if lacking := [kind for kind in asked.kinds if kind not in counts]:
        raise invalid("kinds", f"the model has no {quoted(lacking[0])}, but {', '.join(counts)}")
    choice = [
        (kind, layer, heads)
        for kind, count in counts.items()
        if kind in asked.kinds or not asked.kinds
        for heads in [_indices("heads", asked.heads, count.heads, kind)]
        for layer in _indices("layers", asked.layers, count.layers, kind)
    ]
    if (total := sum(len(heads) for *_, heads in choice)) > limits.MAX_ATTENTION_MAPS:
        raise invalid(
            "layers", f"come to {total} maps, and the limit is {limits.MAX_ATTENTION_MAPS}"
        )
    return choice


def _indices(field: str, chosen: Sequence[int], count: int, kind: str) -> list[int]:
    """A negative one counts from the end."""
    for index in chosen:
        if not -count <= index < count:
            raise invalid(field, f"{kind} attention has 0 to {count - 1}, and not {index}")
    return sorted({index % count for index in chosen} or range(count))
