"""Attention maps: which a call asks for, and their weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from octavo.engine.backends.probe import Rows
from octavo.model.manifest import MapKind, map_name
from octavo.server import limits
from octavo.server.errors import CallError, invalid, quoted
from octavo.server.models.attention_maps import Wanted
from octavo.server.models.served_model import ServedModel
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.tasks.generate import GenerateCall
from octavo.server.tasks.options import DEFAULT_MAX_TOKENS, Options
from octavo.server.text.prompts import Prompt
from octavo.server.text.stream import token_texts


@dataclass(frozen=True, slots=True)
class AttendCall:
    """An empty choice of kinds, layers or heads means all."""

    prompt: Prompt
    target: str | None = None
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


async def attend(service: Service, call: Call, request: AttendCall) -> Maps:
    model, call.prompts = call.served, [request.prompt]
    model.queue.take(call.held, 1)
    inspection = await service.in_worker(lambda: Inspection(model, request))
    if inspection.needs_target:
        most = min(inspection.target_room, DEFAULT_MAX_TOKENS)
        own = GenerateCall([inspection.source], Options(temperature=0, max_tokens=most), False)
        (piece,) = await service.complete(call, own)
        inspection.set_target(piece.token_ids)
    call.usage.input_tokens = len(inspection.source or inspection.decoded)
    return await inspection.maps()


class Inspection:
    """Making one checks the call and tokenizes it, and may be done on any thread."""

    def __init__(self, model: ServedModel, call: AttendCall) -> None:
        self._model, manifest = model, model.manifest
        self._choice = _choose(model, call)
        room = min(
            manifest.max_source_tokens or manifest.context_length, limits.MAX_ATTENTION_TOKENS
        )
        try:
            ids = model.prompts.encode("prompt", call.prompt, room, False)
        except CallError as error:
            if error.reason != "INPUT_TOO_LONG":
                raise
            # Its own remedy is to truncate, which this call cannot.
            raise CallError(
                error.reason, f"has more than {room} tokens. Shorten it.", "prompt"
            ) from None
        self.source = ids if "encoder" in manifest.attention else []
        self.decoded = ids if not self.source else []
        if "cross" in manifest.attention:
            self.set_target([])
        self.needs_target = (
            bool(self.source)
            and call.target is None
            and any(kind != "encoder" for kind, *_ in self._choice)
        )
        self.target_room = min(manifest.context_length, limits.MAX_ATTENTION_TOKENS) - 1
        if call.target is not None:
            if "cross" not in manifest.attention:
                raise invalid("target", "applies to encoder-decoders. Put it in the prompt.")
            self.set_target(model.prompts.encode_target("target", call.target, self.target_room))
        self._wanted()  # refuses what is too large already

    def set_target(self, tokens: list[int]) -> None:
        self.decoded = decoder_inputs(self._model, tokens)

    def _wanted(self) -> list[Wanted]:
        source, decoded = self.source, self.decoded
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

    async def maps(self) -> Maps:
        source, decoded, prompts = self.source, self.decoded, self._model.prompts
        arrays = await watch(self._model, source, decoded, self._wanted())
        maps = [
            Map(kind, layer, head, weights)
            for (kind, layer, heads), array in zip(self._choice, arrays, strict=True)
            for head, weights in zip(heads, array, strict=True)
        ]
        sides = (prompts.tokenizer, source), (prompts.output_tokenizer, decoded)
        encoder_tokens, decoder_tokens = (
            [*map(Token, ids, token_texts(tokenizer, ids, skip_special=False))]
            for tokenizer, ids in sides
        )
        return Maps(encoder_tokens, decoder_tokens, maps)


def decoder_inputs(model: ServedModel, target: list[int]) -> list[int]:
    """Row i of a decoder's map has input i, and chooses token i of the target."""
    defaults = model.manifest.generation
    has_ended = target and target[-1] in defaults.end_tokens
    return [defaults.start_token or 0, *(target[:-1] if has_ended else target)]


async def watch(
    model: ServedModel, source: list[int], decoded: list[int], wanted: Sequence[Wanted]
) -> list[Rows]:
    inputs = {"encoder_types": [0] * len(source)}
    for side, tokens in (("encoder", source), ("decoder", decoded)):
        inputs |= {f"{side}_tokens": tokens, f"{side}_positions": [*range(len(tokens))]}
    return await model.watcher.weights(inputs, wanted)


def _choose(model: ServedModel, call: AttendCall) -> list[tuple[MapKind, int, list[int]]]:
    """Each kind and layer, with its heads."""
    counts = model.manifest.attention
    for field in ("kinds", "layers", "heads"):
        limits.check_count(field, getattr(call, field), limits.MAX_ATTENTION_MAPS, least=0)
    if lacking := [kind for kind in call.kinds if kind not in counts]:
        raise invalid("kinds", f"the model has no {quoted(lacking[0])}, but {', '.join(counts)}")
    choice = [
        (kind, layer, heads)
        for kind, count in counts.items()
        if kind in call.kinds or not call.kinds
        for heads in [_indices("heads", call.heads, count.heads, kind)]
        for layer in _indices("layers", call.layers, count.layers, kind)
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
