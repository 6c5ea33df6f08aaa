import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.server.text.pieces import Pieces
from octavo.server.text.stream import TextStream
from support import tokenizers
from support.tokenizers import check_against_decoder

KINDS = [tokenizers.byte_level(), tokenizers.byte_fallback()]
pytestmark = pytest.mark.parametrize("tokenizer", KINDS, ids=["byte-level", "byte-fallback"])


def chunks(tokenizer, prompt, continuation, stops=(), drop=0):
    before, ids = tokenizer.encode(prompt).ids, tokenizer.encode(prompt + continuation).ids
    stream = TextStream(tokenizer, before, True, stops)
    return [*map(stream.push, ids[len(before) : len(ids) - drop]), stream.finish()]


@pytest.mark.parametrize("prompt", ["", "One, two, three,", "鬱"])
@pytest.mark.parametrize("text", ["🦒 鬱 한글", "four 🦒", "a  b\n"])
def test_chunks_join_to_the_text(tokenizer, prompt, text):
    text = f" {text}" if prompt else text
    assert "".join(chunks(tokenizer, prompt, text)) == text


def test_a_character_cut_short_is_dropped_and_nothing_else(tokenizer):
    assert "".join(chunks(tokenizer, "a", " 鬱 🦒", drop=2)) == " 鬱 "
    assert "".join(chunks(tokenizer, "a", "鬱🦒", drop=1)) == "鬱"


def test_no_part_of_a_matched_stop_is_sent(tokenizer):
    sent = chunks(tokenizer, "Monday, Tuesday,", " Wednesday, Thursday, Friday", ["day, Thurs"])
    assert "".join(sent) == " Wednes"


def test_held_text_is_released_when_the_match_fails(tokenizer):
    sent = chunks(tokenizer, "Monday, Tuesday,", " Wednesday, Thursday", ["day, Xyz"])
    assert "day, T" in sent
    assert sent[-1] == "day"
    assert "".join(sent) == " Wednesday, Thursday"


@given(st.text("ab é", max_size=20), st.text("ab é", min_size=1, max_size=4))
def test_the_text_ends_before_the_first_stop(tokenizer, text, stop):
    assert "".join(chunks(tokenizer, "x", text, [stop])) == text.partition(stop)[0]


@given(st.lists(st.integers(0, 261), max_size=8), st.lists(st.integers(0, 261), max_size=30))
def test_any_tokens_decode_and_keep_their_letters(tokenizer, prompt, tokens):
    letter = tokenizer.token_to_id("q")
    stream = TextStream(tokenizer, prompt, True, ())
    text = "".join(map(stream.push, [*tokens, letter, letter])) + stream.finish()
    assert text.endswith("qq")


def test_special_tokens_are_kept_on_request(tokenizer):
    ids = [tokenizer.token_to_id(token) for token in ("a", "</s>")]
    texts = ["".join(map(TextStream(tokenizer, [], skip, ()).push, ids)) for skip in (True, False)]
    assert texts == ["a", "a</s>"]


ids = st.integers(0, 261) | st.integers(255, 275) | st.integers(97, 104)
stops = st.lists(st.text("abcé ", min_size=1, max_size=3), max_size=2)


@given(
    st.lists(ids, max_size=3), st.lists(st.lists(ids, max_size=6), max_size=8), stops, st.booleans()
)
def test_whole_pieces_give_the_text_and_the_stop_that_the_decoder_gives(
    tokenizer, prompt, batches, stops, skip
):
    pieces = Pieces(tokenizer, 276)
    assert pieces[tokenizer.token_to_id("a")] == "a"
    check_against_decoder(tokenizer, pieces, prompt, batches, stops, skip)


@pytest.mark.parametrize(
    ("stop", "expected"), [("</s>", "ab"), ("b</s>c", "a"), ("</s>x", "abc"), ("c</s>x", "abc")]
)
def test_a_stop_may_name_a_hidden_token(tokenizer, stop, expected):
    ids = [tokenizer.token_to_id(token) for token in ("a", "b", "</s>", "c", "</s>")]
    stream = TextStream(tokenizer, [], True, [stop], Pieces(tokenizer, tokenizer.get_vocab_size()))
    assert stream.extend(ids) + stream.finish() == expected
