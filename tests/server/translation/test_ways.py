"""Spans, tags and terms, with models that fail in one way each."""

import re

import pytest

from octavo.model.errors import InputError
from support.translators import FunctionModel, backwards, kinds, translated

SPANS = [
    *(
        "$folder",
        "$t(a.b)",
        ":attribute",
        "report.Docx",
        "data.R",
        ".NET",
        "example.org?colour=blue",
    ),
    *("https://example.org/shop?Size=42&colour=blue", "https://a.org/wiki/A_(b)", "www.a.org/b"),
    *("ann.lee+x@example.org", "@octavo", "127.0.0.1:8000", "example.org/a/b"),
    *(
        "Report.PDF",
        "src/main.py",
        "a.tar.gz",
        "main.c",
        "/etc/hosts",
        "~/a",
        "C:\\Users\\a",
        ".env",
        "*.txt",
    ),
    *(
        "{name}",
        "{{name}}",
        "{0:>4}",
        "{}",
        "${name}",
        "%s",
        "%(name)s",
        "%1$d",
        "%5.2f",
        "%1",
        "%{name}",
    ),
    *("`make test`", "max_tokens", "__init__", "print()", "--dry-run", "$HOME", "&amp;", "<file>"),
]


def without_capitals(text):
    return re.sub(r"\(?\b[A-Z\d]{3}\b\)? ?", "", text)


@pytest.mark.parametrize("span", SPANS)
def test_a_span_is_hidden_from_the_model_and_moves_as_a_word(span):
    written = translated(model := FunctionModel(backwards), f"Please use {span} now.")
    assert (written.text, written.warnings) == (f"now {span} use Please", [])
    assert re.fullmatch(r"Please use \w{3} now\.", *model.seen)
    assert translated(str.upper, f"Use {span}, or ({span}).").text == f"USE {span}, OR ({span})."


@pytest.mark.parametrize(
    "text",
    [
        "e.g. the U.S. and/or 3.5 a.m.",
        "It rose 50% in 2019, or $5",
        "a < b > c",
        "He left.We stay",
        "so -- no",
        "US$5 for {all red cars}: no",
    ],
)
def test_prose_is_no_span(text):
    translated(model := FunctionModel(str), text)
    assert "".join(model.seen).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("It is 5 µm thick", "It is 5 XYZ thick"),
        ("It is 10^3 or x^y", "It is XYZ or QRS"),
        ("Ask Жора Жук now", "Ask XYZ now"),
        ("Say ^hello^ to XYZ", "Say QRS hello JKL to XYZ"),
    ],
)
def test_what_the_vocabulary_lacks_is_carried_through(text, seen):
    model = FunctionModel(lambda text: text + "!", lacking="µ^Ж")
    assert translated(model, text).text == text + "!"
    assert model.seen == [seen]


def test_a_sentence_that_the_model_cannot_read_is_kept_with_a_warning():
    written = translated(FunctionModel(str.upper, lacking="Ж"), "Go.\nЖора Жук.")
    assert written.text == "GO.\nЖора Жук."
    assert [each[:1] + each[2:4] for each in written.warnings] == [("untranslated", 4, 13)]


@pytest.mark.parametrize("spoil", ["", "XYZ XYZ", "XYZs", "xyz"])
def test_a_stand_in_that_is_lost_doubled_or_changed_gives_way_to_another(spoil):
    model = FunctionModel(lambda text: text.replace("XYZ", spoil).replace("Use", "Nimm"))
    written = translated(model, "Use {it} now")
    assert (written.text, written.warnings, len(model.seen)) == ("Nimm {it} now", [], 2)


def test_a_span_that_no_stand_in_carries_is_put_back_by_alignment():
    written = translated(lambda text: without_capitals(text).upper(), "Please use {it} right now")
    assert (written.text, written.warnings) == ("PLEASE USE {it} RIGHT NOW", [])


def test_the_last_resort_is_to_translate_around_it():
    model = FunctionModel(lambda text: backwards(without_capitals(text)), attends=False)
    written = translated(model, "It rained.\nPlease use {it}, <b>right now</b>.")
    assert written.text == "rained It\nuse Please {it}, <b>now right</b>."
    assert [each[:1] + each[2:4] for each in written.warnings] == [("last_resort", 11, 45)]


def test_placeholders_with_no_name_keep_their_order():
    assert translated(backwards, "Copy {a} to {b} now").text == "now {b} to {a} Copy"
    assert re.findall("%.", translated(backwards, "Copy %s to %d now").text) == ["%s", "%d"]


def test_tags_follow_their_words():
    text = "One <a href='x'>two <b>three {n}</b></a> four <i>five</i> six"
    expected = "six <i>five</i> four <a href='x'><b>{n} three</b> two</a> One"
    assert translated(backwards, text).text == expected


def test_a_pair_of_tags_may_span_sentences():
    whole = translated(str.upper, "<b>One two. Three.</b> Four <i>five.</i>")
    assert (whole.text, whole.warnings) == ("<b>ONE TWO. THREE.</b> FOUR <i>FIVE.</i>", [])
    cut = translated(str.upper, "One <b>two. Three</b> four.")
    assert (cut.text, {*kinds(cut)}) == ("ONE <b>TWO. THREE</b> FOUR.", {"last_resort"})


def test_an_address_is_not_made_a_part_of_a_compound():
    written = translated(lambda text: text.replace(" page", "-Seite"), "The https://a.org page")
    assert written.text == "The https://a.org Seite"


def test_a_file_may_hold_the_characters_that_marks_are():
    text = "Use \U000f0000 and {a} and \U000f0001 now"
    assert translated(str.upper, text).text == text.upper().replace("{A}", "{a}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Cart, carts and a shopping cart", "Korb, CARTS AND A Wagen"),
        ("The US told us", "THE U<S>A TOLD US"),
        ("Put {cart} in the <b>cart</b>", "PUT {cart} IN THE <b>Korb</b>"),
        ("cart", "Korb"),
    ],
)
def test_a_term_appears_as_it_was_given(text, expected):
    glossary = {"cart": "Korb", "shopping cart": "Wagen", "US": "U<S>A"}
    assert translated(str.upper, text, glossary=glossary).text == expected


def test_a_term_is_escaped_for_its_format():
    assert translated(str, "<p>R", "html", glossary={"R": "R&D"}).text == "<p>R&amp;D"


@pytest.mark.parametrize("glossary", [{"": "a"}, {"a": " "}, {"a": "b\nc"}, {"a": "b", "a ": "c"}])
def test_a_glossary_that_cannot_be_obeyed_is_refused(glossary):
    with pytest.raises(InputError, match="glossary"):
        translated(str, "a", glossary=glossary)


@pytest.mark.parametrize(
    ("source", "target", "warns"),
    [
        ("1,000.50", "1.000,50", False),
        ("12,000 in 2019", "2019 12 000", False),
        ("09:30", "9.30", False),
        ("five", "5", False),
        ("42", "٤٢", False),
        ("3.5", "35", True),
        ("1,000", "100", True),
        ("7", "", True),
    ],
)
def test_a_number_that_changed_is_warned_of(source, target, warns):
    assert kinds(translated(lambda _: f"Es {target}", f"It {source}")) == ["changed_number"] * warns


def test_an_empty_translation_keeps_its_source_and_warns():
    written = translated(lambda _: "", "Hello {name}.")
    assert (written.text, kinds(written)) == ("Hello {name}.", ["empty_sentence"])


def test_an_icu_choice_is_kept_and_warned_of():
    written = translated(str.upper, text := "{n, plural, one {# file} other {# files}}")
    assert (written.text, kinds(written)) == (text, ["untranslated"])
