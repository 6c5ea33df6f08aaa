"""Random files of each format, read by other parsers than ours where there is one."""

import io
import json
import re
from collections import Counter
from html.parser import HTMLParser

import pysubs2
import pytest
from babel.messages.pofile import read_po
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from support.translators import FunctionModel, backwards, kinds, translated

WORDS = st.sampled_from(
    [
        *[
            "the",
            "cat",
            "sat",
            "on",
            "a",
            "mat,",
            "then.",
            "Left!",
            "é",
            "5",
            "µm",
            "{name}",
            "%s",
            "a.pdf",
        ]
    ]
)


def phrases(pairs, *others):
    def enclosed(inner):
        wrapped = st.tuples(st.sampled_from(pairs), inner).map(
            lambda x: f"{x[0][0]}so {x[1]} be{x[0][1]}"
        )
        return st.lists(wrapped | inner, min_size=1, max_size=4).map(" ".join)

    words = st.lists(WORDS | st.sampled_from([*others, "word"]), min_size=1, max_size=6).map(
        " ".join
    )
    return st.recursive(words, enclosed, max_leaves=5).map("Go {}".format)


def files(phrase, *templates, start=""):
    block = st.tuples(st.sampled_from(templates), phrase, phrase).map(lambda x: x[0].format(*x[1:]))
    return st.lists(block, min_size=1, max_size=4).map(
        lambda blocks: start + "\n\n".join(blocks) + "\n"
    )


def catalog(messages):
    entry = '#, python-format\nmsgctxt "{}"\nmsgid {}\nmsgstr ""\n'
    quoted = (json.dumps(text, ensure_ascii=False) for text in messages)
    return "\n".join(entry.format(*each) for each in enumerate(quoted))


TAGS = [("<b>", "</b>"), ("<i>", "</i>")]
STRINGS = phrases(TAGS, '"', "\\", "\n", "\t")
FILES = {
    "text": files(phrases(TAGS), "{}\n{}", "  - {}\n    {}"),
    "markdown": files(
        phrases(
            [("*", "*"), ("**", "**"), ("[", "](/u)"), ("<b>", "</b>")], "`c d`", "\\*", "&amp;"
        ),
        *(
            "{}\n{}",
            "## {}",
            "- {}\n  {}",
            "> {}\n> {}",
            "1. {}  \n   {}",
            "```\n{}\n```",
            "|{}|{}|\n|-|-|",
        ),
    ),
    "html": files(
        phrases(
            [*TAGS, ("<a href='u' title='t'>", "</a>")],
            "<code>c</code>",
            "<br>",
            "&lt;",
            "<img alt=x>",
        ),
        *("<p>{}\n{}</p>", "<ul>\n <li>{}<li>{}</ul>", "<pre>{}</pre>", "<!-- {} -->"),
    ),
    "srt": files(phrases(TAGS), "7\n00:00:01,000 --> 00:00:02,000\n{}\n{}"),
    "vtt": files(
        phrases(TAGS, "&amp;"), "00:01.000 --> 00:02.000\n{}\n- {}", "NOTE {}", start="WEBVTT\n\n"
    ),
    "po": st.lists(STRINGS, min_size=1, max_size=4).map(catalog),
    "json": st.recursive(
        STRINGS | st.integers(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
        max_leaves=5,
    ).map(lambda value: json.dumps(value, indent=1, ensure_ascii=False)),
}
SIGNS = [
    *"\\`*_[]()<>&#|!~$%{}\"'-+=:. a1\0\f",
    "<b>",
    "</p>",
    "-->",
    "<!--",
    "```",
    "1. ",
    "&lt;",
    "%s",
]


class Outline(HTMLParser):
    """Each element with those around it, and all that is not to be translated."""

    def __init__(self, page):
        super().__init__()
        self.open, self.found = [], Counter()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.found[*self.open, tag, *(a for a in attrs if a[0] not in ("alt", "title"))] += 1
        self.open += [tag] * (tag not in ("br", "img"))

    def handle_endtag(self, tag):
        self.found["/", *self.open, tag] += 1
        self.open = self.open[:-1]

    def handle_data(self, data):
        if {"code", "pre"} & {*self.open}:
            self.found[data] += 1

    def handle_comment(self, data):
        self.found[data] += 1


def shape(value):
    if isinstance(value, dict):
        return [(key, shape(each)) for key, each in value.items()]
    return [*map(shape, value)] if isinstance(value, list) else isinstance(value, str) or value


def cues(text, format):
    times = [(each.start, each.end) for each in pysubs2.SSAFile.from_string(text, format_=format)]
    return times, text.count("\n\n"), text.count("-->"), sorted(re.findall("</?[bi]>|NOTE.*", text))


def messages(text):
    found = [each for each in read_po(io.StringIO(text), abort_invalid=True) if each.id]
    return [
        (m.id, m.context, re.findall("%.?", (m.string or m.id).replace("%%", ""))) for m in found
    ]


STRUCTURES = {
    "text": lambda text: text.count("\n"),
    "markdown": lambda text: Outline(MarkdownIt().enable("table").render(text)).found,
    "html": lambda text: Outline(text).found,
    "srt": lambda text: cues(text, "srt"),
    "vtt": lambda text: cues(text, "vtt"),
    "po": messages,
    "json": lambda text: shape(json.loads(text)),
}


def unwrapped(text):
    return re.sub(r"\s*\n[ >]*|\s+", " ", text)


@pytest.mark.parametrize("format", FILES)
@settings(max_examples=40)
@given(data=st.data())
def test_a_model_that_copies_changes_nothing(format, data):
    text = data.draw(FILES[format])
    written = translated(FunctionModel(str, lacking="µ"), text, format).text
    if format == "po":
        assert all(each.string == each.id for each in read_po(io.StringIO(written)) if each.id)
        written = re.sub(r'msgstr( ".*"\n)(".*"\n)*', 'msgstr ""\n', written)
    assert written == text


@pytest.mark.parametrize("format", [each for each in FILES if each != "po"])
@settings(max_examples=40)
@given(data=st.data())
def test_a_model_that_changes_one_word_changes_only_that_and_the_wrapping(format, data):
    def renamed(text):
        return text.replace("cat", "CAT").replace("Go", "GO")

    text = data.draw(FILES[format])
    written = translated(FunctionModel(renamed, lacking="µ"), text, format, unwrap=True).text
    assert unwrapped(written).lower().replace('alt="x"', "alt=x") == unwrapped(text).lower()


@pytest.mark.parametrize("format", FILES)
@settings(max_examples=60)
@given(data=st.data(), copies=st.booleans())
def test_a_model_that_writes_anything_breaks_no_structure(format, data, copies):
    def anything(text):
        before, after = (data.draw(st.lists(st.sampled_from(SIGNS), max_size=6)) for _ in "ab")
        return "".join([*before, backwards(text) * copies, *after])

    text = data.draw(FILES[format])
    written = translated(FunctionModel(anything, lacking="µ"), text, format)
    assert STRUCTURES[format](written.text) == STRUCTURES[format](text)
    for span in ("{name}", "µm", "a.pdf"):
        assert format == "po" or written.text.count(span) == text.count(span), kinds(written)


@pytest.mark.parametrize("format", FILES)
@settings(max_examples=15)
@given(data=st.data())
def test_the_parts_of_a_document_join_to_the_whole(format, data):
    text = data.draw(FILES[format])
    first, second = sorted(data.draw(st.integers(0, len(text))) for _ in "ab")
    parts = (0, first), (first, second), (second, len(text))
    joined = "".join(translated(str.upper, text, format, part=part).text for part in parts)
    assert joined == translated(str.upper, text, format).text
