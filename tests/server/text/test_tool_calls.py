"""Tool calls are found in a model's text, wherever that is cut."""

import json
from itertools import chain, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.server.text.offsets import TokenOffsets
from octavo.server.text.spelling import Spelling
from octavo.server.text.stream import TextStream
from octavo.server.text.tool_answers import ToolAnswer, ToolRules
from octavo.server.text.tool_calls import MARKERS, CallReader, Found
from support import tokenizers

NAMES = "f", "fg"
F, FG = ("f", '{"x": 1}'), ("fg", "{}")
CALL = '{"name": "f", "arguments": {"x": 1}}'
TAGGED = f"<tool_call>{CALL}</tool_call>"


def answer_of(rules, tokenizer):
    spelling = Spelling(tokenizer)
    return ToolAnswer(rules, tokenizer, spelling, TokenOffsets(tokenizer, spelling, (), True))


def read(*chunks, is_parallel=True):
    reader = CallReader(NAMES, is_parallel)
    texts, calls, faults = zip(*map(reader.read, chunks), reader.read("", True), strict=True)
    return Found("".join(texts), [*chain(*calls)], [*chain(*faults)])


def cut(whole, data):
    places = data.draw(st.lists(st.integers(0, len(whole)), max_size=12))
    return [whole[start:end] for start, end in pairwise([0, *sorted(places), len(whole)])]


@pytest.mark.parametrize(
    ("written", "text", "calls"),
    [
        (f"<tool_call>\n{CALL}\n</tool_call>\n{TAGGED}\n", "", [F, F]),
        (f"Let me see.\n{TAGGED} Done.", "Let me see.\n Done.", [F]),
        (f'<tool_call>[{CALL}, {{"name": "fg"}}]</tool_call>', "", [F, FG]),
        (f"<tool_call>{CALL}{TAGGED}", "", [F, F]),
        (f"a <<tool_call>{CALL}", "a <", [F]),
        ('<tool_call>{"arguments": "{\\"x\\": 1}", "name": "f"}</tool_call>', "", [F]),
        (f"<think>{TAGGED}?</think>{TAGGED}", f"<think>{TAGGED}?</think>", [F]),
        ('\n{"name": "f", "parameters": {"x": 1}}; {"name": "fg", "parameters": {}}', "", [F, FG]),
        ('<|python_tag|>{"type": "function", "name": "f", "parameters": {"x": 1}}', "", [F]),
        ('[TOOL_CALLS] [{"name": "f", "arguments": {"x": 1}, "id": "abcdefghi"}]', "", [F]),
        ('Hm.[TOOL_CALLS]f[ARGS]{"x": 1}[TOOL_CALLS]fg[CALL_ID]abcdefghi[ARGS]{}', "Hm.", [F, FG]),
        ('{"name": "Ada", "age": 36}', '{"name": "Ada", "age": 36}', []),
        (f"You would write {CALL}", f"You would write {CALL}", []),
        ("  [1] a <tool", "  [1] a <tool", []),
    ],
)
def test_each_format_is_read(written, text, calls):
    assert read(written) == read(*written) == (text, calls, [])


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ('<tool_call>{"name": "f", "arguments": {"x": "a', "is unfinished"),
        ('[{"name": "f", "argu', "is unfinished"),
        ("[TOOL_CALLS]f[ARGS]", "is unfinished"),
        ('<tool_call>{"name": "f", "arguments": {}</tool_call> Oops.', "not valid JSON"),
        ('<tool_call>{"name": "f", "arguments": {"x": 1,}}</tool_call>', "not valid JSON"),
        ('<tool_call>{"name": "f", "arguments": {"x": "\\ud800"}}</tool_call>', "not valid JSON"),
        ("<tool_call>" + "[" * 5000 + "]" * 5000, "not valid JSON"),
        ('<tool_call>{"name": "f", "arguments": {}}, "x": 1}</tool_call>', "not closed"),
        ('<tool_call>{"name": "g", "arguments": {}}</tool_call>', "'g', which is not among"),
        (f'[TOOL_CALLS][{CALL}, {{"name": "g"}}]', "'g', which is not among"),
        ('<tool_call>{"name": "f", "arguments": [1]}</tool_call>', "not a JSON object"),
        ('<tool_call>{"name": "f", "arguments": {"x": 1e999}}</tool_call>', "JSON"),
        ('{"name": "f", "description": "F.", "parameters": {}}', "not a name with arguments"),
        ("<tool_call>[]</tool_call>", "not a name with arguments"),
        ('<|python_tag|>search.call(query="a")', "is not JSON"),
    ],
    ids=lambda value: value[:60],
)
def test_a_bad_call_stays_in_the_text_with_its_cause(written, cause):
    text, calls, (fault,) = read(written)
    assert (text, calls) == (written, []) and cause in fault


def test_a_good_call_outlives_bad_ones_around_it():
    bad = '<tool_call>{"name": "f"</tool_call>'
    assert read(bad + TAGGED + bad)[:2] == (bad * 2, [F])


@pytest.mark.parametrize(
    ("written", "rest"), [(TAGGED * 2, TAGGED), (f"[{CALL}, {CALL}]", f"[{CALL}]")]
)
def test_without_parallel_calls_the_later_ones_stay_in_the_text(written, rest):
    text, calls, (fault,) = read(written, is_parallel=False)
    assert (text, calls) == (rest, [F]) and "parallel_tool_calls" in fault


@pytest.mark.parametrize(
    ("written", "held"),
    [
        *((text, "") for text in ("Hello ", "a <b", "a {", "[1", '{"age', '{"name": "A')),
        *((f"a {start}", start) for start in ("<tool_c", "[TOOL")),
        ('{"name": "f', '{"name": "f'),
    ],
)
def test_text_is_held_back_only_while_it_may_become_a_call(written, held):
    assert CallReader(NAMES).read(written).text + held == written


FRAGMENTS = st.sampled_from(
    [*MARKERS, CALL, TAGGED, "<think>", "</think>", '"name"', *'<[]{}"\\:,; \nf🦒']
)
ARGUMENTS = st.dictionaries(
    FRAGMENTS, st.lists(FRAGMENTS, max_size=5).map("".join) | st.integers(), max_size=3
)
FORMS = [
    '<tool_call>\n{{"name": "{}", "arguments": {}}}\n</tool_call>',
    '<|python_tag|>{{"name": "{}", "parameters": {}}}',
    '[TOOL_CALLS][{{"name": "{}", "arguments": {}}}]',
    "[TOOL_CALLS]{}[ARGS]{}",
]
CALLS = st.tuples(
    st.sampled_from(NAMES), ARGUMENTS.map(lambda a: json.dumps(a, ensure_ascii=False))
)


@given(st.lists(FRAGMENTS, max_size=30).map("".join), st.booleans(), st.data())
def test_where_any_text_is_cut_changes_nothing_and_only_calls_leave_it(written, parallel, data):
    whole = read(written, is_parallel=parallel)
    assert read(*cut(written, data), is_parallel=parallel) == whole
    assert whole.calls or whole.text == written


@given(
    st.lists(st.tuples(st.text("ab é🦒."), st.sampled_from(FORMS), CALLS), max_size=4), st.data()
)
def test_calls_among_words_are_all_found(parts, data):
    written = "".join(words + form.format(*call) for words, form, call in parts)
    text = "".join(words for words, _, _ in parts if words.strip())
    assert read(*cut(written, data)) == (text, [call for _, _, call in parts], [])


@pytest.mark.parametrize("make", [tokenizers.byte_level, tokenizers.byte_fallback])
@pytest.mark.parametrize("stops", [(), ("🦒 never",)])
@given(data=st.data())
def test_marks_that_are_hidden_special_tokens_are_read_in_their_places(make, stops, data):
    tokenizer = make()
    tokenizer.add_special_tokens([*MARKERS])
    parts = "é🦒", "[TOOL_CALLS]", "f", "[ARGS]", '{"x": 1}', "</s>", "so", "<|python_tag|>", "x=1"
    space = tokenizer.token_to_id("▁")
    encoded = (tokenizer.encode(part).ids for part in parts)
    tokens = [token for ids in encoded for token in ids[ids[0] == space :]]
    stream, gained = TextStream(tokenizer, [], True, stops), []
    answer = answer_of(ToolRules({"f": {"x"}}), tokenizer)
    for batch in cut(tokens, data):
        gained.append(answer.extend(batch, stream.extend(batch), False))
    texts, calls, warnings = zip(*gained, answer.extend([], stream.finish(), True), strict=True)
    assert ("".join(texts), [*chain(*calls)]) == ("é🦒so<|python_tag|>x=1", [F])
    assert [kind for kind, _ in chain(*warnings)] == ["bad_tool_call"]


@pytest.mark.parametrize(
    ("rules", "doubt"),
    [
        (ToolRules({"f": {"x", "y"}}), "without 'y'"),
        (ToolRules({"f": {"x"}}, unchecked={"f"}), "unchecked"),
    ],
)
def test_a_call_that_may_not_fit_its_schema_comes_with_a_warning(rules, doubt):
    tokenizer = tokenizers.byte_level()
    answer = answer_of(rules, tokenizer)
    _, calls, ((kind, message),) = answer.extend([], TAGGED, True)
    assert (calls, kind) == ([F], "doubtful_tool_call") and doubt in message
