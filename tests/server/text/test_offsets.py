"""Each token's offset indexes the text, however the pieces come."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.server.text.offsets import TokenOffsets
from octavo.server.text.spelling import Spelling
from octavo.server.text.stream import TextStream
from support import tokenizers

TOKENIZERS = [tokenizers.byte_level(), tokenizers.byte_fallback()]


def place(tokenizer, batches, prompt=(), stops=(), skip=True):
    stream, text, placed = TextStream(tokenizer, prompt, skip, stops), "", []
    offsets = TokenOffsets(tokenizer, Spelling(tokenizer), prompt, skip)
    for batch in [*batches, None]:
        piece = stream.finish() if batch is None else stream.extend(batch)
        text += piece
        placed += offsets.extend(batch or [], piece, batch is None)
        assert all(each.offset <= len(text) for each in placed)
    return text, placed


@pytest.mark.parametrize(
    ("written", "how", "text", "offsets"),
    [
        ("a 🦒b", {}, "a 🦒b", [0, 1, 2, 2, 2, 3]),
        ("a<s>b</s>", {}, "ab", [0, 1, 1, 2]),
        ("a<s>b", {"skip": False}, "a<s>b", [0, 1, 4]),
        ("abcbd", {"stops": ["bd"]}, "abc", [0, 1, 2, 3, 3]),
    ],
)
def test_a_token_stands_at_the_character_of_its_first_byte(written, how, text, offsets):
    tokenizer = TOKENIZERS[0]
    found, placed = place(tokenizer, [[each] for each in tokenizer.encode(written).ids], **how)
    assert (found, [each.offset for each in placed]) == (text, offsets)


@pytest.mark.parametrize(("prompt", "first"), [("", b"f"), ("a", b" f")])
def test_a_first_space_counts_only_where_the_text_has_it(prompt, first):
    tokenizer = TOKENIZERS[1]
    _, placed = place(tokenizer, [tokenizer.encode("fa").ids], tokenizer.encode(prompt).ids)
    assert [each[1:] for each in placed] == [(0, first), (len(first), b"a")]


@pytest.mark.parametrize("tokenizer", TOKENIZERS, ids=["byte level", "byte fallback"])
@given(batches=st.lists(st.lists(st.integers(0, 261), max_size=5)), skip=st.booleans())
def test_any_tokens_are_placed_in_order_and_as_if_they_came_at_once(tokenizer, batches, skip):
    tokens = [token for batch in batches for token in batch]
    text, placed = place(tokenizer, batches, skip=skip)
    assert (text, placed) == place(tokenizer, [tokens], skip=skip)
    assert [each.token for each in placed] == tokens
    assert sorted(offsets := [each.offset for each in placed]) == offsets
    if tokenizer is TOKENIZERS[0]:  # the other's decoder spoils good bytes that are next to bad
        for token, offset, spelled in placed:
            if spelled.isascii() and token >= len(tokenizers.SPECIAL):
                assert text.startswith(spelled.decode(), offset)
