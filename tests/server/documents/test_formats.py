"""What each format changes, and what it keeps, with a model that writes in capitals."""

import pytest

from octavo.model.errors import InputError
from support.translators import FunctionModel, backwards, kinds, translated

CUE = "1\n00:00:01,000 --> 00:00:02,000\n"
VTT = "WEBVTT\n\n00:01.000 --> 00:02.000 line:0\n"
HEADER = 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n"Language: {}\\n"\n'
GERMAN = HEADER.format("de") + '"Plural-Forms: nplurals=2; plural=(n != 1);\\n"\n\n'
PLURAL = 'msgid "one file"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'


def capitals(text):
    """What lies between two § is what a reader sees."""
    parts = text.split("§")
    return "".join(parts), "".join(p.upper() if n % 2 else p for n, p in enumerate(parts))


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("markdown", "# §Title§ {#id}\n\n```sh\nrun it\n```\n\n    indented code\n"),
        ("markdown", "\ufeff---\ntitle: kept\n---\n§Setext é§\n======\n"),
        (
            "markdown",
            '§See the§ [§user guide§](https://a.org/b "t") §and§ `a code`, §or§ <https://b.org>.',
        ),
        ("markdown", "> - [ ] §a§ **§very *big*§** §task§  \n>   §next§ ![§an image§](a.png)\n"),
        ("markdown", "| §a \\| b§ | `c d` |\n|-|-|\n| §e§ | 4 |\n"),
        ("markdown", "§One.§[^note] §Two \\* three§ $x y$.\n\n[^note]: §A note§\n\n[ref]: /a/b\n"),
        (
            "markdown",
            '<div title="§hi§">\n§Text§\n</div>\n\n<!-- a comment -->\n§Hit§ <kbd>alt</kbd>.',
        ),
        ("html", "<!doctype html><title>§A page§</title><style>a { b: c }</style><!-- no -->"),
        (
            "html",
            '<p class="a b">§Click§ <a href="?a&amp;b" title=\'§go§\'>§here§</a>.<br>§Next§</p>',
        ),
        (
            "html",
            "<pre>a <b>b</b></pre><p>§Run§ <code>a <i>b</i></code> &amp; §go§<script>a<b</script>",
        ),
        (
            "html",
            '<div translate="no">a <div>b</div> c</div><p>§A§ <span class="notranslate">b</span>',
        ),
        ("html", '<ul>\n  <li>\n    <a href="a">\n      §Home§\n    </a>\n  </li>\n</ul>\n'),
        ("html", '<img alt="§a cat§" src=a><input type=submit value="§go§"><input value="a">'),
        ("html", '<textarea placeholder="§type§">a <b></textarea><p><b><i>§c§</b></i>'),
        ("markdown", "§One§\n\n---\n§Two§\n\n§Three§\n\n---\n\n§Four§"),
        ("markdown", ":::warning\n§Do not§\n:::\n\n!!! note\n    §Do§"),
        (
            "html",
            "<ul><li class='a notranslate'>a<ul><li>b</ul>c<li>§d§</ul><p translate=no>e<p>§f§",
        ),
        ("html", '<p>§Use§ <code>a</p><a href="/notranslate">§b§</a> <%= name %>'),
        ("vtt", VTT + " \n§Hello§\n \n00:03.000 --> 00:04.000\n§there§"),
        ("srt", CUE + "{\\an8}<i>§Hello there.§</i>\n\n\n" + CUE + "- §Yes?§\n- §No.§\n"),
        (
            "vtt",
            VTT + "<v Bob>§A§ &amp; §b§\n\n"
            "NOTE a note\n\nSTYLE\n::cue {}\n\nid\n00:03.000 --> 00:04.000\n§c§",
        ),
        (
            "json",
            '{"cancel": "§Cancel§", "cancel" : ["§a§\\n\\"§b§\\"", 1e999, ""], "c": "{n} §d§"}',
        ),
        ("json", '\ufeff"§half§ \\ud83d §a pair§"'),
    ],
)
def test_only_what_a_reader_sees_is_translated(format, text, line_end):
    source, expected = capitals(text.replace("\n", line_end))
    written = translated(str.upper, source, format)
    assert (written.text, written.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("format", "text", "sentences"),
    [
        ("markdown", "> One two\n> three. Four\nfive", ["One two three.", "Four five"]),
        ("markdown", "**Note.** It is *so*.", ["Note.", "It is so."]),
        ("markdown", "It is US$5 or 10$ now", ["It is US$5 or 10$ now"]),
        ("markdown", "下雨\n了。", ["下雨了。"]),
        ("html", "<a href=a>Home</a> | <a href=b>About us</a>", ["Home", "About us"]),
        ("html", "<p>One\n  two&nbsp;three &lt; 4</p><p>Five", ["One two\xa0three < 4", "Five"]),
        ("html", "I take <label>the</label> <x-y>terms</x-y>", ["I take the terms"]),
        ("po", 'msgid "caf\\303\\251"\nmsgstr ""', ["café"]),
        ("srt", CUE + "<i>One two</i>\n<i>three.</i>", ["One two three."]),
        ("po", 'msgid ""\n"One "\n"two.\\n"\n"Three"\nmsgstr ""', ["One two.", "Three"]),
    ],
)
def test_the_model_gets_whole_sentences(format, text, sentences):
    translated(model := FunctionModel(str), text, format)
    assert model.seen == sentences


def test_paragraphs_are_wrapped_as_they_were():
    def longer(text):
        return text + " - and 1. a good many more words than before"

    text = "> - The first line is as long as this one is,\r\n>   and so on"
    assert translated(longer, text, "markdown").text == (
        "> - The first line is as long as this one is,\r\n"
        ">   and so on - and 1. a good many more words\r\n>   than before"
    )
    assert translated(longer, CUE + "It is\nso", "srt").text == (
        CUE + "It is so - and 1. a good\nmany more words than before"
    )


def test_plain_text_is_unwrapped_only_when_asked():
    text = "# Title\none two\nthree\n\n- four\n  five\n- six\n"
    assert translated(backwards, text).text == "# Title\ntwo one\nthree\n\n- four\n  five\n- six\n"
    unwrapped = translated(backwards, text, unwrap=True).text
    assert unwrapped == "# Title\nthree two one\n\n- five four\n- six\n"


@pytest.mark.parametrize("text", ["> <div>\n> Hello\n> </div>", '<div>Hello <a href="b>'])
def test_html_that_markdown_cannot_translate_is_warned_of(text):
    written = translated(str.upper, text, "markdown")
    assert (written.text, kinds(written)) == (text, ["untranslated"])


def test_a_link_that_is_named_by_its_text_keeps_its_target():
    text = "See [guide] and [more][].\n\n[guide]: /a\n[more]: /b"
    assert translated(str.upper, text, "markdown").text.startswith(
        "SEE [GUIDE][guide] AND [MORE][more].\n"
    )


@pytest.mark.parametrize(
    ("format", "text", "expected"),
    [
        ("markdown", "a", '1\\. \\<b> "\\*{é}\\*" 5% \\\\ &'),
        ("html", "<p title='a'>", "<p title='1. &lt;b&gt; \"*{é}*\" 5% \\ &amp;'>"),
        (
            "html",
            "<meta charset=latin1>a",
            '<meta charset=latin1>1. &lt;b&gt; "*{&#233;}*" 5% \\ &amp;',
        ),
        ("json", '"a"', '"1. <b> \\"*{é}*\\" 5% \\\\ &"'),
        ("vtt", VTT + "a", VTT + '1. &lt;b&gt; "*{é}*" 5% \\ &amp;'),
        ("po", '#, c-format\nmsgid "a"\nmsgstr ""', 'msgstr "1. <b> \\"*{é}*\\" 5%% \\\\ &"'),
        ("po", '#, python-brace-format\nmsgid "a"\nmsgstr ""', '"1. <b> \\"*{{é}}*\\" 5% \\\\ &"'),
    ],
)
def test_what_a_model_writes_stays_text(format, text, expected):
    assert translated(lambda _: '1. <b> "*{é}*" 5% \\ &', text, format).text.endswith(expected)


def test_a_catalog_has_its_empty_targets_filled():
    entries = (
        '#: a.c:1\n#, c-format\nmsgctxt "menu"\nmsgid "Open %s\\n"\nmsgstr "{}"\n\n'
        'msgid "Done"\nmsgstr "Fertig"\n\n#~ msgid "Old"\n#~ msgstr ""\n\n'
    )
    filled = PLURAL.replace('0] ""', '0] "ONE FILE"').replace('1] ""', '1] "%d FILES"')
    written = translated(str.upper, GERMAN + entries.format("") + PLURAL, "po")
    assert written.text == GERMAN + entries.format("OPEN %s\\n") + filled


def test_an_access_key_is_hidden_from_the_model_and_put_back():
    words = {"Quit": "Ende", "Print Preview": "Druckvorschau"}
    entries = 'msgid "_Quit"\nmsgstr "{}"\nmsgid "Print Pre_view"\nmsgstr "{}"\n'
    written = translated(words.get, entries.format("", ""), "po")
    assert written.text == entries.format("_Ende", "Druck_vorschau")


def test_a_template_gets_the_header_and_the_plural_forms_of_its_target():
    template = HEADER.format("en").replace("UTF-8", "CHARSET") + "\n" + PLURAL
    written = translated(str.upper, template, "po", target="ron")
    assert written.text.startswith(HEADER.format("ro") + '"Plural-Forms: nplurals=3;')
    assert written.text.endswith("".join(f'msgstr[{n}] "%d FILES"\n' for n in range(3)))
    assert kinds(written) == ["plural_forms"]


def test_a_catalog_of_another_language_is_not_mixed_with_this_one():
    with pytest.raises(InputError, match="is de, and the catalog has translations into 'fr'"):
        translated(str, HEADER.format("fr_CA") + 'msgid "a"\nmsgstr "b"', "po")


@pytest.mark.parametrize(
    ("format", "text", "phrase"),
    [
        ("json", '{\n"a": "b",\n}', "line 3: this is not JSON"),
        ("json", "", "line 1: this is not JSON"),
        ("json", "[" * 100_000, "nested too deeply"),
        ("html", "<p>\n<!-- open\n<p>a", "line 2: a tag, comment"),
        ("html", '<p>a\n\n<a href="b>c', "line 3: a tag, comment"),
        ("html", "\n<script>\na", "line 2: a tag, comment"),
        ("html", "<b>" * 300_000, "the limit is 262144"),
        ("srt", CUE + "a\n\nb\n", "line 5: a cue needs a timing"),
        ("srt", "1\n00:01 --> later\na", "line 2: a cue needs a timing"),
        ("srt", CUE + "a\r\n" + CUE, "line 5: a blank line must come before each cue"),
        ("vtt", CUE, "line 1: WebVTT starts with"),
        (
            "po",
            'msgid "a"\nmsgstr ""\n\nmsgid "b\nmsgstr ""',
            "line 4: the entry has a broken string",
        ),
        ("po", 'msgid "a"\nmsgstr ""\nwhat', "line 3: this is not gettext"),
        ("po", 'msgid "a"\n\nmsgid "b"\nmsgstr ""', "line 1: this is not gettext: missing msgstr"),
        ("po", '\nmsgid "a\\q"\nmsgstr ""', "line 2: gettext has no escape"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_file_is_refused_with_its_line(format, text, phrase):
    with pytest.raises(InputError, match=phrase):
        translated(str, text, format)
