"""Each way of carrying a span, tried by itself."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from benchmarks.translation.quality import Lines, in_middle
from octavo.client import Client, Token
from octavo.server.documents.passages import MARK, passage_of
from octavo.server.text.words import Placed, Word, words_of
from octavo.server.translation.placing import WordAttention
from octavo.server.translation.spans import protect_syntax
from octavo.server.translation.ways import Draft, Way, translate_sentences

T = TypeVar("T")

_LINES = 100
_PREFIX = "translate English to German: "
_WAYS: dict[str, tuple[list[Way], dict[str, Any]]] = {
    "a name": (["natural"], {}),
    "a number": (["second"], {}),
    "a name in brackets": (["bracketed"], {}),
    "a name, and the best of 4 beams that has it": (
        ["natural"],
        {"num_beams": 4, "num_return_sequences": 4},
    ),
    "a name, and a search that may not end without it": (["natural"], {"regex": ".*XYZ.*"}),
    "left out, and put back by alignment": (["alignment"], {}),
    "translated around": ([], {}),
}


def ways(lines: Lines) -> None:
    """{name} in the middle of 100 lines. One that fails is translated around."""
    source = lines.source[:_LINES]
    untouched = asyncio.run(_Remote(lines.client, {}).translate(source))
    print(f"  untouched: BLEU {lines.bleu([each.text for each in untouched]):.2f}")
    sentences = [protect_syntax(passage_of(in_middle(line, "{name}"), 0)) for line in source]
    for name, (own, options) in _WAYS.items():
        outcomes = asyncio.run(translate_sentences(sentences, _Remote(lines.client, options), own))
        passed = sum(not (o.is_last_resort or o.drafts[0].is_cut) for o in outcomes)
        bleu = lines.bleu([MARK.sub("", each.text) for each in outcomes])
        print(f"  {name}: {passed} pass the check, BLEU {bleu:.2f}", flush=True)


class _Remote:
    """The server's own ways, over its public calls, so that each can be given other options."""

    def __init__(self, client: Client, options: dict[str, Any]) -> None:
        self._client, self._options = client, options

    def is_readable(self, text: str) -> bool:
        return True

    async def work(self, function: Callable[[], T]) -> T:
        return function()

    async def translate(self, texts: Sequence[str]) -> list[Draft]:
        options = self._options if "XYZ" in texts[0] else {}
        results = self._client.generate_batch(
            [_PREFIX + t for t in texts], max_tokens=200, **options
        )
        best = (max(each.sequences, key=lambda s: s.text.count("XYZ") == 1) for each in results)
        return [Draft(each.text.strip(), each.finish_reason == "length") for each in best]

    async def attend(self, text: str, draft: Draft) -> WordAttention:
        seen = self._client.attention(
            _PREFIX + text, target=draft.text, kinds=["cross"], layers=[1, -2]
        )
        sources = _words(seen.encoder_tokens[:-1], len(_PREFIX))
        targets = _words(seen.decoder_tokens[1:])
        early, late = (
            np.mean([m.weights for m in seen.maps if (m.layer == 1) == is_early], axis=0)
            for is_early in (True, False)
        )
        rows = (early[1:] + late[:-1])[[word.first_token for word in targets], :-1]
        by_word = np.add.reduceat(rows, [word.first_token for word in sources], axis=1)
        first, second = ([(word.start, word.end) for word in side] for side in (sources, targets))
        return WordAttention(first, second, by_word)


def _words(tokens: Sequence[Token], shift: int = 0) -> list[Word]:
    texts = [each.text.replace("<unk>", "x") for each in tokens]
    whole = "".join(texts)
    shift += len(whole) - len(whole.lstrip())
    placed = Placed([0] * len(texts), [*pairwise([0, *accumulate(map(len, texts))])])
    return words_of(whole[shift:], placed, shift)
