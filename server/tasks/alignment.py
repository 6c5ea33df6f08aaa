"""Pairs each word of a translation with the source word that the decoder looked at."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from octavo.model.bundle_tokenizer import ModelInput
from octavo.model.manifest import map_name
from octavo.server.models.attention_maps import Wanted
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.attention import decoder_inputs, weights_of
from octavo.server.text.stream import token_texts
from octavo.server.text.words import Placed, words_of


class Alignment(NamedTuple):
    source_start: int
    source_end: int
    start: int
    end: int
    score: float  # the source word's share of the attention that went to words

    def moved(self, in_source: int, in_target: int) -> "Alignment":
        source = self.source_start + in_source, self.source_end + in_source
        return Alignment(*source, self.start + in_target, self.end + in_target, self.score)


async def align_words(
    model: ServedModel, source: str, encoded: ModelInput, prefix_length: int, target: list[int]
) -> list[Alignment]:
    texts = token_texts(model.tokenizer.output, target, skip_special=True)
    offsets = [*pairwise([0, *accumulate(map(len, texts))])]
    target_words = words_of("".join(texts), Placed([0] * len(texts), offsets))
    source_words = words_of(source, encoded.last, prefix_length)
    if not (source_words and target_words):
        return []
    decoded, counts = decoder_inputs(model, target), model.manifest.attention["cross"]
    layer = map_name("cross", max(0, counts.layers - 2))
    wanted = Wanted(layer, [*range(counts.heads)], len(decoded), len(encoded.ids))
    (weights,) = await weights_of(model, encoded.ids, decoded, [wanted])

    own = weights.mean(axis=0)[:, encoded.last_start : encoded.last_start + len(encoded.last)]
    by_word = np.add.reduceat(own, [word.first_token for word in source_words], axis=1)
    alignments = []
    for word in target_words:
        row = by_word[word.first_token]
        best = source_words[int(row.argmax())]
        score = float(row.max() / max(row.sum(), 1e-30))
        alignments.append(Alignment(best.start, best.end, word.start, word.end, score))
    return alignments
