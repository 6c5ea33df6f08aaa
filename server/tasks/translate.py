"""A document's translation, from the call's fields to its reply."""

from collections.abc import Mapping
from functools import partial
from textwrap import shorten
from typing import NamedTuple

from octavo.engine.jobs import Caller, FinishReason
from octavo.model.errors import InputTooLongError, quoted
from octavo.model.language_codes import directions_between, matching_directions
from octavo.model.manifest import Direction, Manifest
from octavo.proto.v1.options import Options
from octavo.server import limits
from octavo.server.documents.blocks import Document
from octavo.server.documents.formats import READERS
from octavo.server.documents.passages import MARK
from octavo.server.errors import invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.alignment import Alignment, align_words
from octavo.server.tasks.options import STRUCTURES, check_against, choose_strategy
from octavo.server.tasks.sentence_model import SentenceModel
from octavo.server.tasks.task import Demand, Lane, Lease, Task, sample_of
from octavo.server.translation.document import DocumentSentences, Reader
from octavo.server.translation.glossary import Glossary
from octavo.server.translation.ways import translate_sentences

_NOT_FOR_DOCUMENTS = (
    *("logprobs", "top_logprobs", "truncate", "stop", "stop_token_ids", "echo", "target_prefix"),
    *STRUCTURES,
)


class Asked(NamedTuple):
    """The request's fields of the same names."""

    source: str
    target: str
    align: bool
    format: str
    unwrap: bool
    glossary: Mapping[str, str]
    start: int
    end: int | None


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
    format: str
    sentences: list[Sentence]


class Translate(Task[Translated]):
    name, field = "translate", "text"

    def __init__(self, model: ServedModel, text: str, asked: Asked, options: Options) -> None:
        super().__init__(model, [text])
        self._text, self._asked, self._options = text, asked, options
        self._format = asked.format.lower() or "text"
        self._alignments: dict[int, list[Alignment]] = {}  # by sentence

    @property
    def input_lane(self) -> Lane:
        return "worker" if self._asked.glossary or self._format != "text" else super().input_lane

    def prepare(self, caller: Caller) -> Demand:
        model, asked = self.model, self._asked
        self._check_fields()
        self._direction = find_direction(model.manifest, asked.source, asked.target)
        self._translator = SentenceModel(model, self._direction, self._options, asked.align)
        languages = self._direction.source or asked.source, self._direction.target
        most = limits.MAX_ALIGNED_SENTENCES if asked.align else limits.MAX_SENTENCES
        self._document = DocumentSentences(
            Document(self._text, *languages, asked.unwrap),
            self._format,
            (asked.start, len(self._text) if asked.end is None else asked.end),
            Glossary(asked.glossary),
            Reader(model.vocabulary.lost_in, self._translator.fits, most),
        )
        sample = sample_of([*self._translator.sources.values()])
        jobs = self._translator.generation(sample).prepare(caller).jobs if sample else ()
        return Demand(jobs, len(self._document.sentences))

    async def run(self, lease: Lease) -> None:
        self._translator.lease = lease
        self._outcomes = await translate_sentences(self._document.sentences, self._translator)
        self._written = await lease.work(partial(self._document.write, self._outcomes))
        self.warnings = self._written.warnings
        for number in range(len(self._outcomes) if self._asked.align else 0):
            await self._align(number)

    def finish(self) -> Translated:
        sentences = [
            Sentence(
                sentence.offsets[0],
                sentence.offsets[-1],
                *self._written.places[number],
                "length" if any(each.is_cut for each in self._outcomes[number].drafts) else "stop",
                self._alignments.get(number, []),
            )
            for number, sentence in enumerate(self._document.sentences)
        ]
        source, target = self._direction.source, self._direction.target
        return Translated(self._written.text, source, target, self._format, sentences)

    def _check_fields(self) -> None:
        options, asked, size = self._options, self._asked, len(self._text)
        refused = ["num_return_sequences"] * ((options.num_return_sequences or 1) != 1)
        if refused := refused + [name for name in _NOT_FOR_DOCUMENTS if getattr(options, name)]:
            raise invalid(refused[0], "does not apply to a document. Use Generate.")
        choose_strategy(options, self.model.manifest.generation, streams=False)  # even for no text
        check_against(options, self.model.manifest)
        if self._format not in READERS:
            raise invalid(
                "format", f"must be one of {', '.join(READERS)}, not {quoted(asked.format)}"
            )
        if asked.align and (self._format != "text" or asked.unwrap):
            raise invalid("align", "applies only to plain text that is not unwrapped")
        if size > (most := limits.MAX_DOCUMENT_CHARACTERS):
            raise InputTooLongError(
                "text", f"has {size} characters, and the limit is {most}. Split it."
            )
        if not 0 <= asked.start <= size:
            raise invalid("start", f"must be from 0 to {size}, the length of the text")
        if asked.end is not None and not asked.start <= asked.end <= size:
            raise invalid("end", f"must be from start to {size}, the length of the text")

    async def _align(self, number: int) -> None:
        sentence, drafts = self._document.sentences[number], self._outcomes[number].drafts
        if not (drafts and drafts[0].text):
            return
        (start, end), first = self._written.places[number], sentence.offsets[0]
        source, translation = (
            self._text[first : sentence.offsets[-1]],
            self._written.text[start:end],
        )
        whole = None if MARK.search(sentence.text) else drafts[0]
        if attention := await self._translator.align(source, translation, whole):
            self._alignments[number] = [*align_words(attention, first, start)]


def find_direction(manifest: Manifest, source: str, target: str) -> Direction:
    directions, tags = manifest.languages, manifest.any_pair
    find = partial(directions_between, tags) if tags else partial(matching_directions, directions)
    found = find(source, target)
    usual = [each for each in found if each.is_default]
    if len(found) == 1 or len(usual) == 1:
        return (usual or found)[0]
    known = ", ".join(f"{each.source or 'any'} to {each.target}" for each in directions)
    if tags or len(directions) > 100:
        codes = tags.tokens if tags else dict.fromkeys(each.target for each in directions)
        known = "among " + shorten(", ".join(codes), 1000, placeholder=" and more")
    if found:
        field = "source" if len({each.target for each in found}) == 1 else "target"
        fitting = [*dict.fromkeys(getattr(each, field) for each in found)]
        if source if field == "source" else target:
            raise invalid(field, f"could be any of {', '.join(fitting)}. Name one.")
        raise invalid(field, f"must be named. The model translates {known}.")
    field, asked = ("source", source) if find("", target) else ("target", target)
    raise invalid(field, f"the model lacks {quoted(asked)}. It translates {known}.")
