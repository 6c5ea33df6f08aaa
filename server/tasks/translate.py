"""A document's translation: its sentences on the way in, and its layout on the way out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from octavo.engine.jobs import Caller, Decoding, FinishReason
from octavo.model.bundle_tokenizer import MAX_CHARACTERS, ModelInput
from octavo.model.errors import InputTooLongError, quoted
from octavo.model.manifest import Direction, matching_directions
from octavo.proto.v1.options import Options
from octavo.server import limits
from octavo.server.errors import invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.alignment import Alignment, align_words
from octavo.server.tasks.generate import Generate, Piece
from octavo.server.tasks.options import STRUCTURES, choose_strategy
from octavo.server.tasks.task import Demand, Lease, Task, sample_of
from octavo.server.text.sentences import Place, find_sentences, halves, rejoin

_NOT_FOR_DOCUMENTS = ("logprobs", "top_logprobs", "truncate", "stop", *STRUCTURES)
_PART = 1024  # sentences of one document that are made into jobs at once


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


class Translate(Task[Translated]):
    name, field = "translate", "text"

    def __init__(
        self,
        model: ServedModel,
        text: str,
        source: str,
        target: str,
        options: Options,
        aligns: bool,
    ) -> None:
        super().__init__(model, [text])
        self._text, self._source, self._target = text, source, target
        self._options, self._aligns = options, aligns
        self._pieces: list[Piece] = []  # one for each sentence
        self._alignments: dict[int, list[Alignment]] = {}  # by sentence, and from its start

    def prepare(self, caller: Caller) -> Demand:
        manifest, options = self.model.manifest, self._options
        refused = ["num_return_sequences"] * ((options.num_return_sequences or 1) != 1)
        if refused := refused + [name for name in _NOT_FOR_DOCUMENTS if getattr(options, name)]:
            raise invalid(refused[0], "does not apply to a document. Use Generate.")
        choose_strategy(options, manifest.generation, streams=False)  # even for no sentence
        if len(self._text) > MAX_CHARACTERS:
            raise _too_long(f"{len(self._text)} characters", MAX_CHARACTERS)
        self._direction = _find_direction(manifest.languages, self._source, self._target)
        self._prefix = self._direction.prefix or manifest.prefix
        # Half of the decoder's context, since a translation may be longer than its source.
        self._room = min(manifest.max_source_tokens, manifest.context_length // 2)
        if self._aligns:
            self._room = min(self._room, limits.MAX_ATTENTION_TOKENS)
        most = limits.MAX_ALIGNED_SENTENCES if self._aligns else limits.MAX_SENTENCES
        found = find_sentences(self._text, self._direction.source or self._source)
        if len(sentences := [*islice(found, most + 1)]) > most:
            raise _too_long(f"more than {most} sentences", most)
        fitted = [part for sentence in sentences for part in self._fitted(sentence)]
        self._places, self._sources = [place for place, _ in fitted], [ids for _, ids in fitted]
        sample = self._generate(sample_of(self._sources)).prepare(caller).jobs if fitted else ()
        return Demand(sample, len(fitted))

    async def run(self, lease: Lease) -> None:
        for start in range(0, len(self._sources), _PART):
            self._pieces += await lease.complete(
                self._generate(self._sources[start : start + _PART])
            )
        for number, piece in enumerate(self._pieces if self._aligns else ()):
            if piece.text.strip():
                source = self._text[slice(*self._places[number])]
                self._alignments[number] = await align_words(
                    self.model, source, self._encode(source), len(self._prefix), piece.token_ids
                )

    def finish(self) -> Translated:
        """Where the model wrote nothing, the source stays."""
        parts = [
            _one_line(piece.text) or self._text[start:end]
            for piece, (start, end) in zip(self._pieces, self._places, strict=True)
        ]
        joined, places = rejoin(self._text, self._places, parts)
        sentences = []
        for number, piece in enumerate(self._pieces):
            old, new = self._places[number], places[number]
            shift = new[0] - (len(piece.text) - len(piece.text.lstrip()))
            alignments = [each.moved(old[0], shift) for each in self._alignments.get(number, ())]
            sentences.append(Sentence(*old, *new, piece.finish_reason, alignments))
        return Translated(joined, self._direction.source, self._direction.target, sentences)

    def _generate(self, sources: Sequence[list[int]]) -> Generate:
        return Generate(self.model, sources, self._options, adjust=self._adjust)

    def _fitted(self, place: Place) -> Iterator[tuple[Place, list[int]]]:
        start, end = place
        try:
            yield place, self._encode(self._text[start:end]).ids
        except InputTooLongError:
            if end - start == 1:
                raise
            for half in halves(self._text, start, end):
                yield from self._fitted(half)

    def _encode(self, sentence: str) -> ModelInput:
        return self.model.tokenizer.encode_texts(
            "text", [sentence], False, self._room, self._prefix
        )

    def _adjust(self, decoding: Decoding, source: list[int]) -> Decoding:
        """An inherited maximum would cut a long sentence, and let a short one ramble."""
        if not self._options.max_tokens:
            wanted = max(3 * len(source) + 32, decoding.min_tokens)
            decoding = replace(
                decoding, max_tokens=min(wanted, self.model.manifest.context_length - 1)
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


def _too_long(size: str, limit: int) -> InputTooLongError:
    return InputTooLongError("text", f"has {size}, and the limit is {limit}. Send it in parts.")
