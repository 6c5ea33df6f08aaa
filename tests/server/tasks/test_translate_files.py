"""What t5-small would lose by itself, through a real server."""

import json
import re

import pytest

from support.servers import refusal


@pytest.fixture
def translate(client):
    return lambda text, **fields: client.translate(text, target="de", model="t5", **fields)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("The layer is 5 µm thick.", "Schicht.* 5 µm"),
        ("It is 10^3 times 4 m² in size.", r"10\^3.* 4 m²"),
        ("We met Жанна Фёдорова today.", "Wir.* Жанна Фёдорова"),
        ("Open the door.", r"^Öffnen Sie die Tür\.$"),
        (
            "Go to https://example.org/shop?Size=42&colour=blue now.",
            r" https://example\.org/shop\?Size=42&colour=blue[ .]",
        ),
        ("The change comes today.", "^Die Änderung "),
        ("Read Report.PDF first.", r"Lesen.* Report\.PDF"),
        ("Hello {name}, welcome back.", r"^Hallo \{name\}, .illkommen zurück\.$"),
        ("Delete {count} files?", r" \{count\} Dateien"),
        ("Click <b>here</b>.", r"^Klicken Sie <b>hier</b>\.$"),
    ],
)
def test_nothing_is_lost(translate, text, pattern):
    translation = translate(text)
    assert re.search(pattern, translation.text) and not translation.warnings
    (sentence,) = translation.sentences
    assert (sentence.source_end, sentence.end) == (len(text), len(translation.text))


def test_a_character_that_the_model_cannot_write_is_shown_and_counted(server, translate):
    before = server.metric("warnings_total", model="t5", kind="lost_character")
    translation = translate("It rained.\nOil is expensive.")
    assert "\ufffdl ist" in translation.text
    assert [(w.kind, w.start, w.end) for w in translation.warnings] == [("lost_character", 11, 28)]
    assert server.metric("warnings_total", model="t5", kind="lost_character") == before + 1


def test_a_capital_is_not_guessed_from_the_middle_of_a_word(translate):
    assert "\ufffdpfel" in translate("I bought two apples.").text


def test_markdown_keeps_its_fence_and_its_link(translate):
    text = "Read the [guide](https://example.org) before\nyou start.\n\n```sh\nmake the test\n```\n"
    translation = translate(text, format="markdown")
    assert re.match(r"Lesen Sie \w+\s\[\w+\]\(https://example.org\),\sbevor", translation.text)
    assert translation.text.endswith(".\n\n```sh\nmake the test\n```\n")
    assert len(translation.sentences) == 1


def test_values_and_targets_are_filled(translate):
    morning = translate("Good morning.").text
    assert json.loads(translate('{"hi": "Good morning."}', format="json").text) == {"hi": morning}
    entry = 'msgid "Good morning."\nmsgstr "{}"\n'
    assert translate(entry.format(""), format="po").text == entry.format(morning)


def test_a_glossary_is_obeyed_over_both_transports(server, translate):
    fields = {"format": "html", "glossary": {"cart": "Korb"}}
    assert translate("<p>Your cart is empty.", **fields).text == "<p>Ihr Korb ist leer."
    body = {"text": "<p>Your cart is empty.", "model": "t5", "target": "de"} | fields
    status, reply = server.ask("/api/translate", body)
    assert (status, reply["text"], reply["warnings"]) == (200, "<p>Ihr Korb ist leer.", [])


def test_words_are_aligned_beside_a_span(translate):
    source = "Anna has bought {count} houses."
    translation = translate(source, align=True)
    pairs = {
        translation.text[each.start : each.end]: source[each.source_start : each.source_end]
        for each in translation.sentences[0].alignments
    }
    assert {"Häuser": "houses", "count": "count"}.items() <= pairs.items()


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"format": "docx"}, "format: must be one of text, markdown"),
        ({"format": "json"}, "text: line 1: this is not JSON"),
        ({"format": "html", "align": True}, "align: applies only to plain text"),
        ({"glossary": {"a": ""}}, "glossary: the entry for 'a'"),
        ({"part": (2, 9)}, "end: must be from start to 3"),
    ],
)
def test_bad_fields_are_refused_by_name(translate, fields, phrase):
    status, _, message = refusal(translate, "Hi.", **fields)
    assert status == "INVALID_ARGUMENT" and phrase in message


def test_generate_warns_of_what_it_loses(server, client):
    prompts = [f"translate English to German: {text}" for text in ("Go.", "5 µm", "Open the door.")]
    clean, read, written = client.generate_batch(prompts, model="t5")
    assert not clean.warnings and "cannot write" in written.warnings[0].message
    first = read.warnings[0]
    assert (first.kind, first.input_index, prompts[1][first.start : first.end]) == (
        "lost_character",
        1,
        "µ",
    )
    assert [w for chunk in client.stream(prompts[2], model="t5") for w in chunk.warnings]
    assert not client.generate("5 µm ² 字", model="smol", max_tokens=1).warnings
    for prompt, warns in zip(prompts, (False, True), strict=False):
        reply = server.ask("/v1/completions", {"model": "t5", "prompt": prompt})[1]
        assert ("warnings" in reply) == warns


def test_an_encoder_warns_too(client, caplog):
    client.embed(["Café", "Fine"], model="embed")
    assert not caplog.text
    client.embed(["Fine", "A 🦩"], model="embed")
    assert "Input 1: the model cannot read '🦩'" in caplog.text
