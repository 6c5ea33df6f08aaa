import json
import time
from functools import cache

import numpy as np
import pytest

from octavo.model.bundle import Bundle
from octavo.server.text.grammars import Grammars
from octavo.server.text.spelling import Spelling
from support import kept
from support.schemas import record

SMOL, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
EVERY_KIND = [SMOL, T5, "llama"]  # byte-level, unigram, and SentencePiece's BPE with bytes


class Walker:
    """Goes through a grammar with no model."""

    def __init__(self, name):
        bundle = Bundle(kept.bundle(name, "auto") if "/" in name else kept.bundle(name))
        self.tokenizer, self.end = bundle.tokenizer.output, bundle.manifest.generation.end_tokens[0]
        self.spelling = Spelling(self.tokenizer)
        self.grammars = Grammars(bundle, self.spelling)

    def usual(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def spell_out(self, field, given, most=500, starts_text=True):
        """As the worst model would, by the shortest token that it may take."""
        grammar, tokens = self.grammars.compile(field, given, starts_text), []
        while not grammar.mask[self.end] and len(tokens) < most:
            allowed = np.flatnonzero(np.frombuffer(grammar.mask, np.uint8)).tolist()
            tokens.append(min(allowed, key=lambda token: len(self.spelling.of(token))))
            grammar.accept(tokens[-1])
        return tokens

    def admits(self, grammar, tokens):
        for token in tokens:
            if not grammar.mask[token]:
                return False
            grammar.accept(token)
        return bool(grammar.mask[self.end])


walker = cache(Walker)


@pytest.mark.parametrize("model", EVERY_KIND)
@pytest.mark.parametrize(
    "text",
    [
        "The quick brown fox jumps over the lazy dog.",
        "It's 1234567 fünf-star (unbelievable) cafés, isn't it? " * 6 + "Fine",
    ],
    ids=["short", "past the lookahead"],
)
def test_a_fixed_text_takes_its_usual_tokens(model, text):
    assert walker(model).spell_out("choices", [text]) == walker(model).usual(text)


@pytest.mark.parametrize("model", [SMOL, "llama"])
def test_so_do_characters_of_several_tokens_and_a_schemas_fixed_parts(model):
    value = {"greeting": "日本語のテキスト🙂 " * 5, "is_finished": True}
    schema = json.dumps(record(**{name: {"const": each} for name, each in value.items()}))
    text = json.dumps(value, ensure_ascii=False)
    assert walker(model).spell_out("json_schema", schema) == walker(model).usual(text)


def test_text_after_a_choice_is_forced_and_gets_no_space_of_sentencepieces():
    t5 = walker(T5)
    tokens = t5.spell_out("regex", "[12]international organization", starts_text=False)
    assert [*map(t5.tokenizer.id_to_token, tokens[1:])] == ["international", "▁organization"]


@pytest.mark.parametrize("model", EVERY_KIND)
@pytest.mark.parametrize(
    "choices",
    [
        ["The answer is positive", "The answer is negative", "The answer is possible"],
        ["I saw the cat", "I saw the catalogue", "I saw the cathedral"],
        ["It is unbelievable", "It is unbelted", "It is unbent"],
        ["We sell a café", "We sell a cafè", "We sell a cafeteria"],
        ["In the year 1999", "In the year 1984.", "In the year 19"],
    ],
)
def test_every_choice_keeps_its_usual_tokens_where_they_part(model, choices):
    own = walker(model)
    grammar = own.grammars.compile("choices", choices, True)
    assert all(own.admits(grammar.fork(), own.usual(choice)) for choice in choices)


def test_text_that_the_tokenizer_would_not_give_back_is_still_written():
    for model, text in ((SMOL, "Say <|im_end|> now"), (T5, "two  spaces")):
        tokens = walker(model).spell_out("choices", [text])
        assert walker(model).tokenizer.decode(tokens) == text


def test_a_longer_fixed_text_costs_its_first_steps_no_more():
    smol, seconds = walker(SMOL), []
    for repeats in (200, 4_000_000):
        start = time.thread_time()
        tokens = smol.spell_out("regex", f"( tick tock){{{repeats}}}", most=150)
        seconds.append(time.thread_time() - start)
        assert tokens == smol.usual(" tick tock" * 200)[:150]
    assert seconds[1] < 5 * seconds[0]
