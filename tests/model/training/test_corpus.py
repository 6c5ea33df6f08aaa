import csv
import io
import json
import random

import pytest

from octavo.model.errors import TrainingError
from octavo.model.training.corpus import read_pairs

PAIRS = [
    ("Hello, Ada.", "你好，艾达。"),
    ('"Stop," he said; we stopped.', "“停，”他说。"),
    ("It rained.", "下雨了。"),
    ('"Go', "走"),
    ('home."', "回家"),
]


def table(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def read(tmp_path, *texts, columns=None):
    paths = [tmp_path / f"{number}.csv" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_pairs(paths, ("en", "zh"), columns)


SWAPPED = [pair[::-1] for pair in PAIRS]
FORMS = {
    "raw tabs with credits": "".join(f"{a}\t{b}\tCC BY\n" for a, b in PAIRS),
    **{f"quoted, with {each!r}": table(PAIRS, each) for each in "\t,;|"},
    "a mark and blank rows": "\ufeff" + table([[], *PAIRS[:2], ["", ""], *PAIRS[2:], []], ","),
    "a title and a header": table([["My pairs"], [], ["Source", "TARGET"], *PAIRS], ";"),
    "regions in another order": table([["zh_CN", "en-US"], *SWAPPED], "\t"),
    "short names in another order": table([["tgt", "src"], *SWAPPED], "\t"),
    "three letters in another order": table([["cmn", "eng"], *SWAPPED], "\t"),
    "names in another language": table([["Chinesisch", "英语"], *SWAPPED], ";"),
    "names among words": table([["Chinese sentence", "English sentence"], *SWAPPED], ","),
    "JSON Lines": "".join(json.dumps({"id": 1, "zh": b, "en": a}) + "\n" for a, b in PAIRS),
    "nested JSON Lines": "\n\n".join(
        json.dumps({"translation": {"en": a, "zh": b}}) for a, b in PAIRS
    ),
    "codes in another order": table([["ZH", "en"], *SWAPPED], ","),
    "names in another order": table(
        [["id", "Chinese", "English"], *([1, *p] for p in SWAPPED)], ","
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_read_however_it_was_saved(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == PAIRS


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Go."', '"走。"'), ("Stay.", "留下。")],
        [('"Go, now."', "走"), ("Stay, then.", "留下。")],
        [("Go", '"走'), ('home"', "回家"), ("Stay.", "留下。")],
    ],
)
def test_the_quotation_marks_of_a_corpus_stay(tmp_path, pairs):
    assert read(tmp_path, "".join(f"{a}\t{b}\n" for a, b in pairs)) == pairs


def test_a_row_of_text_that_names_languages_is_no_header(tmp_path):
    pairs = [("Translation", "翻译"), *PAIRS, ("English", "中文"), ("In English", "In Chinese")]
    assert read(tmp_path, table(pairs, ",")) == pairs


def test_columns_are_chosen_by_name_or_number(tmp_path):
    assert read(tmp_path, table([["b", "a"], *SWAPPED], ","), columns=("A", "B")) == PAIRS
    assert read(tmp_path, table(SWAPPED, ","), columns=("2", "1")) == PAIRS


def test_two_files_may_differ_in_their_line_ends(tmp_path):
    sources, targets = zip(*PAIRS, strict=True)
    assert read(tmp_path, "\n" + "\n".join(sources), "\r\n".join(["", *targets, "", ""])) == PAIRS


@pytest.mark.parametrize(
    ("texts", "phrase"),
    [
        (["a\nb\nc\n", "x\ny\n"], "misaligned: .* has 3 lines, and .* has 2"),
        (["a\n\nc\n", "x\ny\nz\n"], "line 2 has no source text beside 'y'"),
        (["a\tx\nb\nc\tz\n"], "line 2 has no target"),
        (["a,x\nb, c,y\nd,z\n"], "line 2 has 3 cells"),
        (["1\ta\tx\n2\tb\ty\n"], "first column has numbers"),
        (["1.24\ta\tx\ns7\tb\ty\n0.9\tc\tz\n"], "numbers or ids"),
        (["Hanzi\tEnglish\n好\tgood\n"], "names only one side"),
        (["a\rb\nc\n", "x\ny\nz\n"], "has 2 lines, and"),
        (["Deutsch;Englisch\ngut;good\n"], "names other languages than en and zh"),
        (['{"en": "a", "zh": "x"}\n{"en": "b",\n'], "line 2 is not one JSON object"),
        (['{"id": "a1", "text": "Hello"}'], "no two keys name"),
        ([""], "no text"),
        (["one\ntwo\n"], "has one column"),
        (["\n", "\n"], "no text"),
        (["a\t你".encode("gbk")], "not UTF-8"),
    ],
)
def test_what_cannot_be_paired_is_refused_with_its_cause(tmp_path, texts, phrase):
    with pytest.raises(TrainingError, match=phrase):
        read(tmp_path, *texts)


def test_files_of_one_length_that_slip_in_the_middle_are_refused(tmp_path):
    rng = random.Random(0)
    lengths = [rng.randint(3, 40) for _ in range(3000)]
    sources = ["word " * length for length in lengths]
    targets = ["字" * round(length * rng.uniform(1, 2)) for length in lengths]
    assert len(read(tmp_path, "\n".join(sources), "\n".join(targets))) == 3000
    del targets[1700]
    with pytest.raises(TrainingError, match=r"about line 1[67]\d\d, .* the target 1 above"):
        read(tmp_path, "\n".join(sources), "\n".join([*targets, "完"]))
    with pytest.raises(TrainingError, match=r"about line 1[67]\d\d, long lines do not go"):
        read(
            tmp_path,
            "\n".join(sources),
            "\n".join([*targets[:1700], "完", *sorted(targets[1700:], key=lambda _: rng.random())]),
        )
