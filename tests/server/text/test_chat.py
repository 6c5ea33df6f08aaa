"""Conversations with tools, variables or an open end, against transformers' rendering."""

from functools import cache

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from octavo.server.text.chat import ChatTemplate, Conversation, TemplateError
from octavo.server.text.tool_prompts import new_call_id

PARAMETERS = {"properties": {"zone": {"type": "string"}, "at": {}}, "type": "object"}
FUNCTION = {"name": "time", "description": "<b>é</b> & 'so'", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]
ASK = {"role": "user", "content": "When?"}


def template(calls="", first="", each=""):
    """`calls` writes those of a message `m`. Without it, the template knows nothing of tools."""
    tools = "{% if tools %}{{ tools | tojson(indent=2) }}{% endif %}" if calls else ""
    return (
        f"{first}{tools}{{% for m in messages %}}{each}({{{{ m.role }}}}){{{{ m.content }}}}"
        f"{{% if 'tool_calls' in m %}}{calls}{{% endif %}}|{{% endfor %}}"
        "{% if add_generation_prompt %}(assistant){% endif %}"
    )


def refusing(condition):
    return f"{{% if {condition} %}}{{{{ raise_exception('no') }}}}{{% endif %}}"


def for_each_call(body):
    return f"{{% for c in m.tool_calls %}}{body}{{% endfor %}}"


TAGGED = template(for_each_call("<tool_call>{{ c.function | tojson }}</tool_call>"))
WITH_IDS = template(
    for_each_call(
        refusing("c.id | length != 9 or not c.id.isalnum()")
        + "[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]"
        + "{{ c.function.arguments | tojson }}"
    ),
    each="{{ m.tool_call_id }}",
)
ONE_BARE_CALL = template(
    refusing("m.tool_calls | length > 1")
    + for_each_call('{"name": "{{ c.function.name }}", "parameters": ')
    + "{{ m.tool_calls[0].function.arguments | tojson }}}",
    first="{{ strftime_now('%Y') }}",
)
UNREAD_FORMAT = template(for_each_call("<call name={{ c.function.name }}>"))
ALTERNATING = template(each=refusing("m.role != loop.cycle('user', 'assistant')"))


def exchange(*ids):
    functions = [{"name": "time", "arguments": {"zone": f"é{at}"}} for at in range(len(ids))]
    calls = [
        {"id": i, "type": "function", "function": f} for i, f in zip(ids, functions, strict=True)
    ]
    results = [
        {"role": "tool", "name": "time", "tool_call_id": i, "content": f"noon {at}"}
        for at, i in enumerate(ids)
    ]
    return [ASK, {"role": "assistant", "content": "", "tool_calls": calls}, *results]


@pytest.fixture(scope="module")
def render():
    """One process renders them all, since each takes a while to start."""
    first = ChatTemplate("", {})
    first.render(Conversation([ASK]))

    @cache
    def made(source):
        made = ChatTemplate(source, {})
        made._worker = first._worker
        return made

    yield lambda source, *given, **more: made(source).render(Conversation(*given, **more))
    first._worker.kill()


def reference(source, messages, **more):
    return render_jinja_template([messages], chat_template=source, **more)[0][0]


@pytest.mark.parametrize(
    "source",
    [TAGGED, TAGGED + "<think>", WITH_IDS, ONE_BARE_CALL],
    ids=["tags", "thinking", "ids", "bare"],
)
def test_a_template_that_knows_tools_gets_them_as_from_transformers(render, source):
    messages = exchange(new_call_id())
    expected = reference(source, messages, tools=TOOLS, add_generation_prompt=True)
    assert render(source, messages, TOOLS) == expected


def test_another_servers_ids_become_nine_characters_and_still_pair(render):
    text = render(WITH_IDS, exchange("call_first", "call_second"), TOOLS)
    first, second = (part[:9] for part in text.split("[CALL_ID]")[1:])
    assert first != second and f"{first}(tool)noon 0|{second}(tool)noon 1" in text


def test_a_template_that_takes_one_call_a_turn_gets_each_with_its_result(render):
    *asked, first, second = exchange("a", "b")
    text = render(ONE_BARE_CALL, [*asked, second, first], TOOLS)
    call = '(assistant){{"name": "time", "parameters": {{"zone": "é{0}"}}}}|(tool)noon {0}|'
    assert text.endswith(call.format(0) + call.format(1) + "(assistant)")


@pytest.mark.parametrize("source", [template(), UNREAD_FORMAT, ALTERNATING], ids=range(3))
def test_any_other_template_gets_tools_calls_and_results_in_plain_turns(render, source):
    *asked, first, second = exchange("a", "b")
    messages = [{"role": "system", "content": "Be brief."}, *asked, second, first, ASK]
    start, _, rest = render(source, messages, TOOLS).partition("When?|")
    assert start.startswith("(user)Be brief." if source == ALTERNATING else "(system)Be brief.")
    assert start.count(FUNCTION["description"]) == 1 and "<tool_call>" in start
    assert '"parameters": {"type": "object", "properties": {"zone"' in start
    call = '<tool_call>{{"name": "time", "arguments": {{"zone": "é{}"}}}}</tool_call>'
    assert rest == (
        f"(assistant){call.format(0)}\n{call.format(1)}|"
        "(user)time returned:\nnoon 0\n\ntime returned:\nnoon 1\n\nWhen?|(assistant)"
    )


def test_earlier_calls_are_shown_where_no_tools_are_given(render):
    text = render(template(), exchange("a"), has_calls=True)
    assert text.startswith("(user)When?|(assistant)<tool_call>") and "noon 0" in text


@pytest.mark.parametrize("source", [template(), template().replace("m.content", "m.content|trim")])
@pytest.mark.parametrize("content", ["One, two,", "When? ", ""])
def test_a_last_message_is_continued_as_by_transformers(render, source, content):
    messages = [ASK, {"role": "assistant", "content": content}]
    expected = reference(source, messages, continue_final_message=True)
    assert render(source, messages, is_continued=True) == expected


def test_a_message_that_the_template_drops_cannot_be_continued(render):
    with pytest.raises(TemplateError, match="cannot be continued"):
        render("{{ messages[0].content }}", [ASK, ASK], is_continued=True)


def test_variables_reach_the_template(render):
    source = template(first="{{ mood | tojson(false, none, [',', ':'], true) }}{{ documents }}")
    variables = {"mood": {"b": "é", "a": None}}
    found = render(source, [ASK], adds_generation_prompt=False, variables=variables)
    assert found == reference(source, [ASK], **variables)
