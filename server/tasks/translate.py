"""One document's translation: its sentences on the way in, and its layout on the way out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from octavo.engine.jobs import Decoding, FinishReason
from octavo.model.manifest import Direction, matching_directions
from octavo.server import limits
from octavo.server.errors import CallError, invalid, quoted
from octavo.server.models.served_model import ServedModel
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.tasks.alignment import Alignment, align_words
from octavo.server.tasks.generate import GenerateCall, Piece
from octavo.server.tasks.options import STRUCTURES, Options, choose_strategy
from octavo.server.text.prompts import ModelInput
from octavo.server.text.sentences import Place, find_sentences, halves, rejoin

_REFUSED = ("num_return_sequences", "logprobs", "top_logprobs", "truncate", "stop", *STRUCTURES)
_WAVE = 256  # sentences of one document that run at once


@dataclass(frozen=True, slots=True)
class TranslateCall:
    text: str
    source: str = ""
    target: str = ""
    options: Options = field(default_factory=Options)
    aligns: bool = False


class Sentence(NamedTuple):
    """Offsets count code points: of the caller's text, and then of the translation."""

    source_start: int
    source_end: int
    start: int
    end: int
    finish_reason: FinishReason | None
    alignments: list[Alignment]


class Translated(NamedTuple):
    text: str
    source: str
    target: str
    sentences: list[Sentence]


async def translate(service: Service, call: Call, request: TranslateCall) -> Translated:
    """A long document goes in waves, so it needs only the places that the queue has free."""
    model, call.prompts = call.served, [request.text]
    model.queue.take(call.held, 1)
    document = await service.off_loop(call, lambda: _Document(model, request))
    sources, pieces = document.sources, []
    more = min(len(sources) - 1, _WAVE - 1, model.queue.free_places // 2)
    model.queue.take(call.held, max(0, more))
    for start in range(0, len(sources), call.held.requests):
        wave = document.generate_call(sources[start : start + call.held.requests])
        pieces += await service.complete(call, wave)
    translated = await service.off_loop(call, lambda: document.finish(pieces))
    if request.aligns:
        await document.align(translated, pieces)
    return translated


class _Document:
    """Making one splits and tokenizes the text. That and `finish` may be done on any thread."""

    def __init__(self, model: ServedModel, call: TranslateCall) -> None:
        self._model, self._call, manifest = model, call, model.manifest
        for name in _REFUSED:
            if (getattr(call.options, name) or None) != (getattr(Options(), name) or None):
                raise invalid(name, "does not apply to a document. Use Generate.")
        choose_strategy(call.options, manifest.generation, streams=False)  # even for no sentence
        if len(call.text) > limits.MAX_CHARACTERS:
            raise _too_long(f"{len(call.text)} characters", limits.MAX_CHARACTERS)
        self._direction = _find_direction(manifest.languages, call.source, call.target)
        self._prefix = self._direction.prefix or manifest.prefix
        # Half of the decoder's context, since a translation may be longer than its source.
        self._room = min(manifest.max_source_tokens, manifest.context_length // 2)
        if call.aligns:
            self._room = min(self._room, limits.MAX_ATTENTION_TOKENS)
        most = limits.MAX_ALIGNED_SENTENCES if call.aligns else limits.MAX_SENTENCES
        found = find_sentences(call.text, self._direction.source or call.source)
        if len(sentences := [*islice(found, most + 1)]) > most:
            raise _too_long(f"more than {most} sentences", most)
        fitted = [part for sentence in sentences for part in self._fitted(sentence)]
        self._places, self.sources = [place for place, _ in fitted], [ids for _, ids in fitted]

    def generate_call(self, sources: Sequence[list[int]]) -> GenerateCall:
        return GenerateCall(sources, self._call.options, streams=False, adjust=self._adjust)

    def finish(self, pieces: Sequence[Piece]) -> Translated:
        """`pieces` has one for each source. Where the model wrote nothing, the source stays."""
        text, direction = self._call.text, self._direction
        parts = [
            _one_line(piece.text) or text[start:end]
            for piece, (start, end) in zip(pieces, self._places, strict=True)
        ]
        joined, places = rejoin(text, self._places, parts)
        sentences = [
            Sentence(*old, *new, piece.finish_reason, [])
            for old, new, piece in zip(self._places, places, pieces, strict=True)
        ]
        return Translated(joined, direction.source, direction.target, sentences)

    async def align(self, translated: Translated, pieces: Sequence[Piece]) -> None:
        for sentence, piece in zip(translated.sentences, pieces, strict=True):
            source = self._call.text[sentence.source_start : sentence.source_end]
            if piece.text.strip():
                found = await align_words(
                    self._model, source, self._encode(source), len(self._prefix), piece.token_ids
                )
                shift = sentence.start - (len(piece.text) - len(piece.text.lstrip()))
                sentence.alignments.extend(
                    each.moved(sentence.source_start, shift) for each in found
                )

    def _fitted(self, place: Place) -> Iterator[tuple[Place, list[int]]]:
        start, end = place
        try:
            yield place, self._encode(self._call.text[start:end]).ids
        except CallError as error:
            if error.reason != "INPUT_TOO_LONG" or end - start == 1:
                raise
            for half in halves(self._call.text, start, end):
                yield from self._fitted(half)

    def _encode(self, sentence: str) -> ModelInput:
        return self._model.prompts.encode_texts("text", [sentence], False, self._room, self._prefix)

    def _adjust(self, decoding: Decoding, source: list[int]) -> Decoding:
        """An inherited maximum would cut a long sentence, and let a short one ramble."""
        if not self._call.options.max_tokens:
            wanted = max(3 * len(source) + 32, decoding.min_tokens)
            decoding = replace(
                decoding, max_tokens=min(wanted, self._model.manifest.context_length - 1)
            )
        if (first := self._direction.first_token) is not None:
            decoding = replace(decoding, forced_first_token=first)
        return decoding


def _find_direction(directions: Sequence[Direction], source: str, target: str) -> Direction:
    found = matching_directions(directions, source, target)
    if len(found) == 1:
        return found[0]
    known = ", ".join(f"{each.source or 'any'} to {each.target}" for each in directions[:100])
    if found:
        field = "source" if len({each.target for each in found}) == 1 else "target"
        raise invalid(field, f"must be named. The model translates {known}.")
    field, asked = (
        ("source", source) if matching_directions(directions, "", target) else ("target", target)
    )
    raise invalid(field, f"the model lacks {quoted(asked)}. It translates {known}.")


def _one_line(text: str) -> str:
    """A line end would change the document's layout. No offset moves."""
    return text.strip().replace("\n", " ").replace("\r", " ")


def _too_long(size: str, limit: int) -> CallError:
    return CallError(
        "INPUT_TOO_LONG", f"has {size}, and the limit is {limit}. Send it in parts.", "text"
    )
