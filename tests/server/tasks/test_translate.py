import json
import re
import subprocess
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from octavo.export.bundle import write_bundle
from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.language_codes import matching_directions
from octavo.model.languages import parse_direction
from octavo.server.text.sentences import find_sentences, halves, rejoin
from support.checkpoints import T5_SMALL, bart, edit_json
from support.servers import OCTAVO, Server, assert_fails, octavo, refusal

BUS = ["The bus left at 6.", "It rained.", "We waited 20 minutes.", "A taxi came at 7."]


def german(client, sentence):
    return client.generate(f"translate English to German: {sentence}", model="t5").text


def sentences_of(text, language="en"):
    return [text[start:end] for start, end in find_sentences(text, language)]


def test_every_sentence_is_translated(client):
    translation = client.translate(" ".join(BUS), target="de", model="t5")
    assert translation.text == " ".join(german(client, sentence) for sentence in BUS)
    assert (translation.source, translation.target, len(translation.sentences)) == ("en", "de", 4)


def test_emoji_and_blank_lines_stay(client):
    text = client.translate(
        "The cake is ready. 🎂 Bring plates!!\n\n\n", target="de", model="t5"
    ).text
    assert (
        text
        == f"{german(client, 'The cake is ready.')} 🎂 {german(client, 'Bring plates!!')}\n\n\n"
    )


def test_layout_is_kept(client):
    layout = "\ufeff# {0}\r\n\r\n    - {1}  {0}\t{1} \r\n 2. {1}\n-----\n42\n> {0}"
    translation = client.translate(layout.format(*BUS), target="DE", model="t5")
    assert translation.text == layout.format(*(german(client, sentence) for sentence in BUS))
    assert client.translate(" \n", target="de", model="t5").text == " \n"


@pytest.mark.parametrize("unit", ["the dog saw 7 cats, ", "word ", "x", "字"])
def test_a_sentence_past_the_limit_is_split_and_none_of_it_dropped(client, unit):
    text = (unit * 5000)[:5000].strip()
    sentences = client.translate(text, target="fr", model="t5", max_tokens=2).sentences
    parts = [text[each.source_start : each.source_end] for each in sentences]
    assert len(parts) > 1 and "".join(parts).replace(" ", "") == text.replace(" ", "")
    assert max(len(client.tokenize(part, model="t5")) for part in parts) <= 512


def test_words_are_aligned(client):
    source = "Good morning!\nAnna has bought 7 houses in Berlin."
    translation = client.translate(source, target="de", model="t5", align=True)
    pairs = {
        translation.text[each.start : each.end]: source[each.source_start : each.source_end]
        for sentence in translation.sentences
        for each in sentence.alignments
    }
    expected = {"Morgen": "morning", "Anna": "Anna", "Häuser": "houses", "gekauft": "bought"}
    assert expected.items() <= pairs.items()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"target": "zh"}, "target: the model lacks 'zh'. It translates en to de, en to fr"),
        ({"target": "de", "source": "fr"}, "source: the model lacks 'fr'"),
        ({}, "target: must be named"),
        ({"target": "de", "logprobs": True}, "logprobs: does not apply"),
        ({"model": "tiny-t5"}, "export it with --languages"),
        ({"target": "de", "text": "a\n" * 40_000}, "the limit is 32768. Send it in parts"),
    ],
)
def test_what_it_cannot_translate_is_refused_by_name(client, options, phrase):
    status, _, message = refusal(client.translate, **{"text": "Hi.", "model": "t5"} | options)
    assert status == "INVALID_ARGUMENT" and phrase in message


def test_a_document_may_have_more_sentences_than_the_queue_has_places(client, bundle):
    text = "\n".join(BUS * 2)
    with Server(bundle(T5_SMALL, "auto"), "--max-queue", 3) as small:
        answer = small.client().translate(text, target="de", num_beams=2).text
        small.wait_until_idle()
    assert answer == client.translate(text, target="de", model="t5", num_beams=2).text


def test_chinese_is_split_and_spaces_follow_the_translation():
    chinese = "下雨了。我们等了！他说：“好的。”然后呢？"
    assert sentences_of(chinese, "zh") == ["下雨了。", "我们等了！", "他说：“好的。”", "然后呢？"]
    assert rejoin(chinese, [*find_sentences(chinese, "zh")], "ABCD")[0] == "A B C D"
    assert rejoin("One. Two.", [(0, 4), (5, 9)], ["一。", "二。"]) == ("一。二。", [(0, 2), (2, 4)])


@pytest.mark.parametrize(
    "sentences",
    [
        ["(The bus left at 6.", "It rained.)", '"We waited.', 'A taxi came."', "It's late."],
        ['The screen is 15" wide.', "It rained.", 'The other is 13" wide.'],
        ['"Why?" he asked.', "'Because.'", "Dr. Berg (see p. 4) didn't say."],
        ["“你好。", "再见。”", "“走吧！”"],
    ],
)
def test_quotations_and_brackets_are_split_too(sentences):
    assert sentences_of((" " if sentences[0].isascii() else "").join(sentences)) == sentences


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        (
            "en",
            ["The price incl. VAT is 40 euros.", "It is approx. 4 km.", "Ask Max.", "He knows."],
        ),
        ("deu", ["Am 3. Oktober kam Dr. Weber bzw. sein Sohn.", "Es kostet inkl. Porto 5 Euro."]),
    ],
)
def test_an_abbreviation_ends_no_sentence(language, sentences):
    assert sentences_of(" ".join(sentences), language) == sentences


def test_emoji_that_touch_a_sentence_stay_out_of_it():
    assert sentences_of("🎂Bring plates👍🏽") == ["Bring plates"]


def test_a_long_line_is_split_as_a_short_one_is():
    assert sentences_of(" ".join(BUS * 200)) == BUS * 200


@given(st.text('aB.!,"( \n\r\t\xa0\x1c\ufeff-1好。🎂\u0301', max_size=60), st.integers(1, 100))
def test_every_letter_is_in_one_sentence(unit, times):
    text = unit * times
    places = [*find_sentences(text, "en")]
    parts = [p for a, b in places for p in (halves(text, a, b) if b - a > 1 else [(a, b)])]
    for found in (places, parts):
        assert [edge for place in found for edge in place] == sorted(sum(found, ()))
        inside = "".join(text[start:end] for start, end in found)
        assert re.findall("[aB好]", inside) == re.findall("[aB好]", text)
        assert not re.search("[\n\r\t]", inside)


@pytest.mark.parametrize(
    ("added", "settings", "named", "expected"),
    [
        ([">>it<<"], {}, [], [("", "it", ">>it<< ", None)]),
        ([">>it<<"], {"source_lang": "mul"}, [], [("", "it", ">>it<< ", None)]),
        (
            [">>it<<"],
            {},
            ["en:it", "en:xx=say "],
            [("en", "it", ">>it<< ", None), ("en", "xx", "say ", None)],
        ),
        ([], {"source_lang": "en", "target_lang": "de"}, [], [("en", "de", "", None)]),
        (
            ["de_DE", "en_XX"],
            {"tokenizer_class": "MBart50Tokenizer"},
            [],
            [("en_XX", "de_DE", "", 262)],
        ),
    ],
)
def test_directions_come_from_the_tokenizer(tmp_path, added, settings, named, expected):
    bart(folder := tmp_path / "model", vocab_size=270)
    (folder / "added_tokens.json").write_text(json.dumps({t: 262 + i for i, t in enumerate(added)}))
    edit_json(folder / "tokenizer_config.json", **settings)
    given = Customization("m", languages=[*map(parse_direction, named)])
    manifest = write_bundle(Checkpoint(folder), tmp_path / "bundle", "fp32", given)
    assert [tuple(each.model_dump().values())[:4] for each in manifest.languages] == expected


def test_a_direction_that_the_model_could_not_be_asked_for_is_not_exported(checkpoint, tmp_path):
    given = Customization("m", languages=[parse_direction("en:es")])
    with pytest.raises(CheckpointError, match="no one way to ask for es"):
        write_bundle(Checkpoint(checkpoint(T5_SMALL)), tmp_path / "bundle", "fp32", given)


def test_an_exact_code_wins_over_a_regional_one():
    own = [*map(parse_direction, ["pt:en_GB", "pt-BR:en_GB"])]
    assert [matching_directions(own, source, "EN") for source in ("pt", "pt_br", "")] == [
        own[:1],
        own[1:],
        own,
    ]


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        ("zh", "cmn_Hans"),
        ("zho", "cmn_Hans"),
        ("zh-TW", "cmn_Hant"),
        ("ger", "de_DE"),
        ("pt-BR", "por"),
        ("de-CH", None),
        ("sr-Latn", None),
    ],
)
def test_a_language_is_found_by_any_of_its_codes(asked, found):
    own = [
        parse_direction(f"eng:{code}")
        for code in ("cmn_Hans", "cmn_Hant", "yue", "de_DE", "por", "sr")
    ]
    assert [each.target for each in matching_directions(own, "en", asked)] == [found] * bool(found)
    assert not matching_directions(own, "fr", asked)


def test_many_languages_are_served_from_one_export(tmp_path):
    for name, added, settings in (
        ("marian", [">>cmn_Hans<<", ">>yue<<"], {"source_lang": "eng", "target_lang": "zho"}),
        ("mbart", ["de_DE", "en_XX", "fr_XX"], {"tokenizer_class": "MBart50Tokenizer"}),
    ):
        bart(folder := tmp_path / name, vocab_size=270)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.add_special_tokens(added)
        tokenizer.save(str(folder / "tokenizer.json"))
        edit_json(folder / "tokenizer_config.json", **settings)
        export_checked(Checkpoint(folder), tmp_path / f"{name}.bundle", "fp32", Customization(name))
    with Server(tmp_path / "marian.bundle", tmp_path / "mbart.bundle") as server:
        translate = partial(server.client().translate, "Hello there", max_tokens=8)
        for target in ("zh", "zho", None):
            assert translate(model="marian", source="en", target=target).target == "cmn_Hans"
        assert "lacks 'fr'" in refusal(translate, model="marian", source="fr")[2]
        usual, french = (translate(model="mbart", source=s, target="de") for s in (None, "fra"))
        assert (usual.source, french.source) == ("en_XX", "fr_XX") and usual.text != french.text
        assert translate(model="mbart", source="fr", target="en").target == "en_XX"


def test_the_command_translates_files_and_standard_input(server, client, tmp_path):
    text = "\ufeffIt rained.\r\n\r\n" + " " * 17_000 + "\r\n\tWe waited."
    expected = client.translate(text, target="de", model="t5").text.encode()
    (source := tmp_path / "in.txt").write_bytes(text.encode())
    command = "translate", "--server", server.address, "--model", "t5", "--target", "de"
    assert octavo(*command, source, "-o", tmp_path / "out.txt").returncode == 0
    assert (tmp_path / "out.txt").read_bytes() == expected
    assert subprocess.check_output([OCTAVO, *command], input=text.encode()) == expected
    assert "Line 4: a translation was cut" in octavo(*command, source, "--max-tokens", 1).stderr
    assert_fails(octavo(*command, source, "-o", source), "is the input")
    assert_fails(octavo(*command, source, "-o", tmp_path / "out.txt", "--target", "xx"), "lacks")
    assert (tmp_path / "out.txt").read_bytes() == expected
