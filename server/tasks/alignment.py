"""Pairs each word of a translation with the source word that the decoder looked at."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from octavo.model.bundle_tokenizer import ModelInput
from octavo.model.manifest import map_name
from octavo.server.models.attention_maps import AttentionMaps, Wanted
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.attention import decoder_inputs, weights_of
from octavo.server.text.words import Placed, Word, words_of
from octavo.server.translation.placing import WordAttention


class Alignment(NamedTuple):
    source_start: int
    source_end: int
    start: int
    end: int
    score: float  # the source word's share of the attention that went to words


class Side(NamedTuple):
    """A sentence as the model has it."""

    ids: list[int]
    words: list[Word]  # whose tokens count from `first`
    first: int = 0
    length: int = 0  # of the tokens that are the sentence's own


def source_side(text: str, encoded: ModelInput, prefix_length: int) -> Side:
    words = words_of(text, encoded.last, prefix_length)
    return Side(encoded.ids, words, encoded.last_start, len(encoded.last))


def written_side(model: ServedModel, ids: Sequence[int]) -> Side:
    """Its offsets are in the text without its leading space."""
    texts = model.vocabulary.spell(ids, unknown="x")  # it is most often a letter
    text = "".join(texts)
    placed = Placed([0] * len(texts), [*pairwise([0, *accumulate(map(len, texts))])])
    return Side([*ids], words_of(text.lstrip(), placed, len(text) - len(text.lstrip())))


async def attend_to_words(
    model: ServedModel, maps: AttentionMaps, source: Side, target: Side, looks_back: bool = False
) -> WordAttention | None:
    """As each word was chosen. `looks_back` adds an early layer's as it was read back."""
    if not (source.words and target.words):
        return None
    decoded, counts = decoder_inputs(model, target.ids), model.manifest.attention["cross"]
    steps = [(max(0, counts.layers - 2), 0)] + [(min(1, counts.layers - 1), 1)] * looks_back
    layers, heads = sorted({layer for layer, _ in steps}), [*range(counts.heads)]
    wanted = [Wanted(map_name("cross", n), heads, len(decoded), len(source.ids)) for n in layers]
    weights = dict(zip(layers, await weights_of(maps, source.ids, decoded, wanted), strict=True))

    rows = target.first + np.array([word.first_token for word in target.words])
    seen = [weights[n].mean(axis=0).take(rows + later, axis=0, mode="clip") for n, later in steps]
    own = np.mean(seen, axis=0)[:, source.first : source.first + source.length]
    by_word = np.add.reduceat(own, [word.first_token for word in source.words], axis=1)
    sources, targets = ([(word.start, word.end) for word in s.words] for s in (source, target))
    return WordAttention(sources, targets, by_word)


def align_words(attention: WordAttention, in_source: int, in_target: int) -> Iterator[Alignment]:
    """The offsets are moved by those of the sentence."""
    for (start, end), row in zip(attention.target_words, attention.weights, strict=True):
        first, last = attention.source_words[int(row.argmax())]
        score = float(row.max() / max(row.sum(), 1e-30))
        yield Alignment(
            first + in_source, last + in_source, start + in_target, end + in_target, score
        )
