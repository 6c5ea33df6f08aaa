"""A served model as a translator of sentences, in one direction and with one call's options."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from octavo.engine.jobs import Decoding
from octavo.model.bundle_tokenizer import ModelInput
from octavo.model.errors import InputTooLongError
from octavo.model.manifest import Direction
from octavo.model.token_windows import tokenize
from octavo.proto.v1.options import Options
from octavo.server.documents.passages import MARK, Passage
from octavo.server.limits import MAX_ATTENTION_TOKENS
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.alignment import Side, attend_to_words, source_side, written_side
from octavo.server.tasks.generate import Generate, Piece
from octavo.server.tasks.task import Lease
from octavo.server.text.vocabulary import UNKNOWN
from octavo.server.text.words import words_of
from octavo.server.translation.placing import WordAttention
from octavo.server.translation.stand_ins import mask
from octavo.server.translation.ways import MOST_MARKS, Draft

T = TypeVar("T")

PART = 1024  # sentences of one document that are made into jobs at once


class SentenceModel:
    lease: Lease  # once the call has been admitted

    def __init__(
        self, model: ServedModel, direction: Direction, options: Options, aligns: bool
    ) -> None:
        self._model, self._direction, self._options = model, direction, options
        self._prefix = direction.prefix or model.manifest.prefix
        # Half of the decoder's context, since a translation may be longer than its source.
        self._room = min(model.manifest.max_source_tokens, model.manifest.context_length // 2)
        if aligns:
            self._room = min(self._room, MAX_ATTENTION_TOKENS)
        self.sources: dict[str, list[int]] = {}  # each sentence that fits, as it is first tried

    def fits(self, sentence: Passage) -> bool:
        marks = MARK.findall(sentence.text)
        is_crowded = len(marks) > MOST_MARKS
        text = (
            MARK.sub(" ", sentence.text)
            if is_crowded
            else mask(sentence, "natural", self.is_readable).text
        )
        try:
            self.sources[text] = self.sources.get(text) or self.encode(text).ids
        except InputTooLongError:
            if len(sentence.text) == 1:
                raise
            return False
        return True

    def is_readable(self, text: str) -> bool:
        return next(self._model.vocabulary.lost_in(text), None) is None

    async def work(self, function: Callable[[], T]) -> T:
        return await self.lease.work(function)

    def generation(self, sources: Sequence[list[int]]) -> Generate:
        return Generate(self._model, sources, self._options, adjust=self._adjust)

    async def translate(self, texts: Sequence[str]) -> list[Draft | None]:
        drafts: list[Draft | None] = []
        for start in range(0, len(texts), PART):
            sources = await self.work(partial(self._sources_of, texts[start : start + PART]))
            fitting = [*filter(None, sources)]
            pieces = iter(await self.lease.complete(self.generation(fitting)) if fitting else ())
            drafts += [self._draft(next(pieces)) if source else None for source in sources]
        return drafts

    async def attend(self, text: str, draft: Draft) -> WordAttention | None:
        model, source = self._model, self._source_side(text)
        if not (source and model.manifest.attention):
            return None
        if max(len(source.ids), len(draft.token_ids)) > MAX_ATTENTION_TOKENS:
            return None
        target = written_side(model, draft.token_ids)
        return await attend_to_words(model, model.tag_maps, source, target, looks_back=True)

    async def align(self, text: str, translation: str, draft: Draft | None) -> WordAttention | None:
        """Without the draft that is the whole of it, the translation is tokenized again."""
        model, source = self._model, self._source_side(text)
        if draft:
            target = written_side(model, draft.token_ids)
        elif tokens := tokenize(model.tokenizer.output, translation, MAX_ATTENTION_TOKENS):
            first = [] if self._direction.first_token is None else [self._direction.first_token]
            target = Side(first + tokens.ids, words_of(translation, tokens), len(first))
        else:
            return None
        is_too_long = len(target.ids) >= model.manifest.context_length
        if not source or is_too_long:
            return None
        return await attend_to_words(model, model.attention_maps, source, target)

    def _source_side(self, text: str) -> Side | None:
        try:
            return source_side(text, self.encode(text), len(self._prefix))
        except InputTooLongError:
            return None

    def _sources_of(self, texts: Sequence[str]) -> list[list[int] | None]:
        def encoded(text: str) -> list[int] | None:
            try:
                return self.encode(text).ids
            except InputTooLongError:
                return None

        return [self.sources.get(text) or encoded(text) for text in texts]

    def encode(self, text: str) -> ModelInput:
        encoded = self._model.tokenizer.encode_texts(
            "text", [text], False, self._room, self._prefix
        )
        if (tag := self._direction.source_token) is not None:
            encoded.ids[-1 if self._direction.ends_source else 0] = tag
        return encoded

    def _draft(self, piece: Piece) -> Draft:
        vocabulary, text = self._model.vocabulary, piece.text
        if vocabulary.has_unknown(piece.token_ids):
            text = vocabulary.restore_capitals("".join(vocabulary.spell(piece.token_ids)))
        # A line end would change the document's layout. No offset moves.
        text = MARK.sub(UNKNOWN, text).strip().replace("\n", " ").replace("\r", " ")
        return Draft(text, piece.finish_reason == "length", piece.token_ids)

    def _adjust(self, decoding: Decoding, source: list[int]) -> Decoding:
        """An inherited maximum would cut a long sentence, and let a short one ramble."""
        if not self._options.max_tokens:
            wanted = max(3 * len(source) + 32, decoding.min_tokens)
            decoding = decoding._replace(
                max_tokens=min(wanted, self._model.manifest.context_length - 1)
            )
        if (first := self._direction.first_token) is not None:
            decoding = decoding._replace(forced_first_token=first)
        return decoding
