"""A document's sentences on the way in, and its file on the way out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from octavo.model.errors import InputTooLongError
from octavo.server.documents.blocks import Block, Document
from octavo.server.documents.formats import READERS
from octavo.server.documents.passages import MARK, Passage
from octavo.server.text.sentences import Place, rejoin
from octavo.server.translation.checks import check_sentence, check_spans
from octavo.server.translation.glossary import Glossary
from octavo.server.translation.segments import Segment, Segmenter
from octavo.server.translation.spans import protect_characters, protect_syntax
from octavo.server.translation.ways import Outcome
from octavo.server.warnings import CallWarning

# A model may write these, and a format may take them for line ends or its own signs.
_CONTROLS = dict.fromkeys([*range(32), 0x7F, 0x85, 0x2028, 0x2029], " ")


class Reader(NamedTuple):
    """What the model can take."""

    lost_in: Callable[[str], Iterable[int]]
    fits: Callable[[Passage], bool]
    most_sentences: int


class Written(NamedTuple):
    text: str
    places: list[Place]  # of each sentence, or where a format rewrites it, of its block
    warnings: list[CallWarning]


class _Segmented(NamedTuple):
    passage: Passage
    segments: list[Segment]


class DocumentSentences:
    """Of the blocks that start within `part`. The texts of parts that adjoin join to the whole."""

    def __init__(
        self, document: Document, format: str, part: Place, glossary: Glossary, reader: Reader
    ) -> None:
        self.sentences: list[Passage] = []
        self._document, self._glossary, self._reader = document, glossary, reader
        self._is_line_by_line = format == "text" and not document.unwraps
        self._controls = {} if format == "text" else _CONTROLS
        self._blocks: list[tuple[Block, list[_Segmented]]] = []
        self._start, self._end = part
        for block in READERS[format](document):
            if block.start < part[0]:
                self._start = max(self._start, block.end)
            if block.start < part[1]:
                self._end = max(self._end, block.end)
            if part[0] <= block.start < part[1]:
                self._blocks.append((block, [*map(self._segment, block.passages)]))

    def write(self, outcomes: Sequence[Outcome]) -> Written:
        file, done, length = self._document.text, self._start, 0
        pieces, places, warnings = list[str](), list[Place](), list[CallWarning]()
        unused = iter(outcomes)
        for block, passages in self._blocks:
            texts, inner = list[str](), list[Place]()
            for passage, segments in passages:
                own = [next(unused) for _ in segments]
                parts = [each.text.translate(self._controls) for each in own]
                text, found = rejoin(passage.text, [each[:2] for each in segments], parts)
                inner += _expanded_places(passage, text, found) if self._is_line_by_line else found
                texts.append(_with_terms(passage, text))
                warnings += check_spans(passage)
                for segment, outcome in zip(segments, own, strict=True):
                    warnings += check_sentence(segment.sentence, outcome, segment.is_fragment)
            written = self._write_block(block, texts, warnings)
            start = length + block.start - done
            pieces += file[done : block.start], written
            length, done = start + len(written), block.end
            exact = [(start + first, start + last) for first, last in inner]
            places += exact if self._is_line_by_line else [(start, length)] * len(inner)
        return Written("".join(pieces) + file[done : self._end], places, warnings)

    def _write_block(self, block: Block, texts: list[str], warnings: list[CallWarning]) -> str:
        warnings += block.warnings
        source = self._document.text[block.start : block.end]
        pairs = zip(block.passages, texts, strict=True)
        if not block.is_target and all(p.expand(p.text) == p.expand(text) for p, text in pairs):
            return source
        if (written := block.write(texts)) is None:
            problem = "the format cannot hold a translation, so its source is kept"
            warnings.append(CallWarning("untranslated", problem, block.start, block.end))
        return source if written is None else written

    def _segment(self, passage: Passage) -> _Segmented:
        passage, segments = self._glossary.protect(protect_syntax(passage)), []
        for segment in Segmenter(passage, self._prepare).segments(self._document.source):
            segments.append(segment)
            self.sentences.append(segment.sentence)
            if len(self.sentences) > (most := self._reader.most_sentences):
                raise InputTooLongError(
                    "text",
                    f"has more than {most} sentences, and the limit is {most}. Send it in parts.",
                )
        return _Segmented(passage, segments)

    def _prepare(self, sentence: Passage) -> Passage | None:
        text = MARK.sub(" ", sentence.text) if sentence.marks else sentence.text
        sentence = protect_characters(sentence, self._reader.lost_in(text))
        return sentence if self._reader.fits(sentence) else None


def _with_terms(passage: Passage, text: str) -> str:
    """As text, so that the format escapes them."""
    if not passage.marks:
        return text
    return MARK.sub(
        lambda m: passage.expand(m[0]) if passage.role_of(m[0]) == "term" else m[0], text
    )


def _expanded_places(passage: Passage, text: str, places: list[Place]) -> Iterator[Place]:
    if not passage.marks:
        return iter(places)
    lengths = (len(passage.marks[each].text) if each in passage.marks else 1 for each in text)
    offsets = [0, *accumulate(lengths)]
    return ((offsets[start], offsets[end]) for start, end in places)
