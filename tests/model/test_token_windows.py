"""A long text has the tokens that the library gives it whole, and is never held whole."""

import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from octavo.model import token_windows
from octavo.model.bundle import Bundle
from octavo.model.token_windows import interruptible, tokenize

LETTERS = [*string.ascii_lowercase, *string.digits, *".-中"]
RUNS = [letter * length for letter in "a." for length in (2, 4, 8)]


def numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def merged(first, merges):
    return models.BPE(numbered([*first, *map("".join, merges)]), merges, unk_token=first[0])


def byte_level():
    merges = [("Ġ", "a"), ("1", "2"), *((run[: len(run) // 2],) * 2 for run in RUNS)]
    tokenizer = Tokenizer(merged(sorted(pre_tokenizers.ByteLevel.alphabet()), merges))
    digits = pre_tokenizers.Split(Regex(r"\d{1,3}"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, pre_tokenizers.ByteLevel(False)])
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    return tokenizer


def one_word():
    """As Llama 2's, which puts a space first and has no words."""
    merges = [("▁", "a"), ("▁", "▁"), *((run[: len(run) // 2],) * 2 for run in RUNS)]
    tokenizer = Tokenizer(merged(["<unk>", "▁", *LETTERS], merges))
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def unigram():
    pieces = [(piece, -4.0) for piece in ["<unk>", "▁", *LETTERS, "aaa", "." * 7, "▁a", "12"]]
    tokenizer = Tokenizer(models.Unigram(pieces, 0))
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return tokenizer


def word_piece():
    tokens = ["[UNK]", *LETTERS, *RUNS, *(f"##{each}" for each in LETTERS + RUNS)]
    tokenizer = Tokenizer(models.WordPiece(numbered(tokens), max_input_chars_per_word=10))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


KINDS = pytest.mark.parametrize("make", [byte_level, one_word, unigram, word_piece])
PIECES = [
    "a",
    ".",
    " ",
    "\n",
    "\0",
    "12",
    "中",
    "文",
    "😀",
    "e\u0301",
    "an ox. ",
    "</s>",
    "a\0\0\0",
]


@KINDS
@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(1, 900)), max_size=8))
def test_windows_give_the_tokens_of_the_whole_text(make, runs):
    tokenizer, text = make(), "".join(piece * count for piece, count in runs)
    tokenizer.add_special_tokens(["</s>"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(token_windows, "_STEP", 512)
        patch.setattr(token_windows, "_MARGIN", 64)
        ours = tokenize(tokenizer, text)
    whole = tokenizer.encode(text, add_special_tokens=False)
    assert (ours.ids, ours.offsets, ours.word_ids) == (whole.ids, whole.offsets, whole.word_ids)


@KINDS
@pytest.mark.parametrize("letters", ["中文", "a", ".", " ", "123", "ab c"])
def test_the_library_sees_only_windows(make, letters, monkeypatch):
    widths, encode = [], token_windows._encode

    def measured(tokenizer, text, start, end):
        widths.append(end - start)
        return encode(tokenizer, text, start, end)

    monkeypatch.setattr(token_windows, "_encode", measured)
    tokenize(make(), "".join(random.Random(0).choices(letters, k=100_001)))
    assert max(widths) < 30_000


def test_it_stops_at_enough_tokens_and_when_told_to():
    text, checks = "中" * 2**21, []
    with interruptible(lambda: checks.append(0)):
        assert tokenize(byte_level(), text, most=1000) is None
    assert len(checks) == 2
    answers = iter([None] * 3)
    with interruptible(lambda: next(answers)), pytest.raises(StopIteration):
        tokenize(byte_level(), text)


@pytest.mark.parametrize("name", ["bert", "roberta", "t5", "llama"])
@pytest.mark.parametrize("texts", [["an ox"], ["an ox", "the hen"]])
def test_special_tokens_and_types_are_the_librarys(bundle, name, texts):
    tokenizer = Bundle(bundle(name)).tokenizer
    ours = tokenizer.encode_texts("text", texts, False, room=99, prefix="")
    whole = tokenizer.input.encode(*texts)
    assert (ours.ids, ours.types) == (whole.ids, whole.type_ids)
    assert ours.ids[ours.last_start :][: len(ours.last)] == ours.last.ids
