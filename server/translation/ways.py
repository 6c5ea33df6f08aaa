"""Translates sentences so that their marks survive. If a way fails its check, the next is tried.

docs/translation.md has the measurements by which they are ordered.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeVar

from octavo.server.documents.passages import MARK, MARKS, Passage
from octavo.server.text.sentences import LETTER, Place
from octavo.server.translation.placing import WordAttention, place_by_attention, restore
from octavo.server.translation.stand_ins import Masked, Style, find_stand_ins, mask

T = TypeVar("T")

Way = Style | Literal["alignment"]
WAYS: tuple[Way, ...] = "natural", "second", "bracketed", "alignment"
MOST_MARKS = 48  # in a sentence. More would not all be copied, and cost time with their square.
_FRAGMENT = re.compile(rf"\w(?:[^{MARKS}]*[^\s{MARKS}(\[\"“„])?")


class Draft(NamedTuple):
    """What a model wrote: one line, with no space at its ends and no mark."""

    text: str
    is_cut: bool = False
    token_ids: Sequence[int] = ()


class Translator(Protocol):
    def is_readable(self, text: str) -> bool: ...

    async def translate(self, texts: Sequence[str]) -> Sequence[Draft | None]:
        """None for a text that is too long."""

    async def attend(self, text: str, draft: Draft) -> WordAttention | None: ...

    async def work(self, function: Callable[[], T]) -> T:
        """Runs it where it keeps no other call waiting."""


class Outcome(NamedTuple):
    text: str  # with the sentence's marks
    drafts: Sequence[Draft] = ()  # that it was made of
    is_last_resort: bool = False


@dataclass(slots=True)
class _Attempts:
    sentence: Passage
    outcome: Outcome | None = None
    tried: set[str] = field(default_factory=set)
    lost: set[str] = field(default_factory=set)  # by the first attempt


async def translate_sentences(
    sentences: Sequence[Passage], model: Translator, ways: Sequence[Way] = WAYS
) -> list[Outcome]:
    every = [
        _Attempts(each, None if LETTER.search(each.text) else Outcome(each.text))
        for each in sentences
    ]
    for way in ways:
        if any(not each.outcome for each in every):
            await _try_way(every, model, way)
    if failed := [each for each in every if not each.outcome]:
        await _translate_around(failed, model)
    return [each.outcome for each in every if each.outcome]


async def _try_way(every: list[_Attempts], model: Translator, way: Way) -> None:
    batch = await model.work(partial(_mask_all, every, model, way))
    drafts = await model.translate([masked.text for _, masked in batch])
    unplaced = await model.work(partial(_restore_all, batch, drafts))
    for attempts, masked, draft, found in unplaced:
        attention = await model.attend(masked.text, draft)
        if attention and (
            places := place_by_attention(attempts.sentence, masked, found, attention)
        ):
            _accept(attempts, draft, places)


def _mask_all(
    every: list[_Attempts], model: Translator, way: Way
) -> list[tuple[_Attempts, Masked]]:
    batch = []
    for each in every:
        if each.outcome or len(marks := MARK.findall(each.sentence.text)) > MOST_MARKS:
            continue
        if way == "alignment":
            masked = mask(each.sentence, "natural", model.is_readable, each.lost or marks)
        else:
            masked = mask(each.sentence, way, model.is_readable)
        if masked.text not in each.tried:
            each.tried.add(masked.text)
            batch.append((each, masked))
    return batch


def _restore_all(
    batch: list[tuple[_Attempts, Masked]], drafts: Sequence[Draft | None]
) -> list[tuple[_Attempts, Masked, Draft, dict[str, Place]]]:
    """Returns those whose stand-ins came back, and that still have marks to place."""
    unplaced = []
    for (attempts, masked), draft in zip(batch, drafts, strict=True):
        if draft and not (draft.text and masked.places):
            attempts.outcome = Outcome(draft.text or attempts.sentence.text, [draft])
        elif draft:
            found = find_stand_ins(attempts.sentence, masked, draft.text)
            if lost := {each for each in masked.places if masked.stand_in(each)} - found.keys():
                attempts.lost = attempts.lost or lost
            elif len(found) < len(masked.places):
                unplaced.append((attempts, masked, draft, found))
            else:
                _accept(attempts, draft, found)
    return unplaced


def _accept(attempts: _Attempts, draft: Draft, places: dict[str, Place]) -> None:
    if text := restore(attempts.sentence, draft.text, places):
        attempts.outcome = Outcome(text, [draft])


async def _translate_around(failed: list[_Attempts], model: Translator) -> None:
    """The marks stay where they are, and the words between them are translated apart."""
    found = [
        [each for each in _FRAGMENT.finditer(attempts.sentence.text) if LETTER.search(each[0])]
        for attempts in failed
    ]
    drafts = iter(await model.translate([each[0] for fragments in found for each in fragments]))
    for attempts, fragments in zip(failed, found, strict=True):
        source, pieces, done, own = attempts.sentence.text, list[str](), 0, []
        for fragment in fragments:
            own.append(draft := next(drafts) or Draft(""))
            text = draft.text.removesuffix(".") if fragment[0][-1].isalnum() else draft.text
            pieces += source[done : fragment.start()], text or fragment[0]
            done = fragment.end()
        attempts.outcome = Outcome("".join(pieces) + source[done:], own, is_last_resort=True)
