"""Tool calls, from the real `openai` package to a real model."""

import json
import re
from typing import Literal

import jsonschema
import openai
import pydantic
import pytest

from support.programs import ROOT


def tool(name, parameters=None, **more):
    function = {"name": name, **({"parameters": parameters} if parameters else {}), **more}
    return {"type": "function", "function": function}


def named(name):
    return {"type": "function", "function": {"name": name}}


def taking(name, schema, **more):
    return {"type": "object", "properties": {name: schema}, "required": [name], **more}


def asking(content):
    return {"role": "user", "content": content}


def exchange(city):
    function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
    call = {"id": f"call_{city}", "type": "function", "function": function}
    return [
        asking(f"What is the weather in {city}?"),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "rain"},
    ]


WEATHER = tool("get_weather", taking("city", {"type": "string", "maxLength": 12}))
ASKED = {"model": "smol", "messages": [asking("What is the weather in Paris?")], "max_tokens": 80}
# So small a model calls a tool unforced only by example.
TAUGHT = ASKED | {"messages": [*exchange("Oslo"), *exchange("Rome"), *ASKED["messages"]]}


@pytest.fixture
def api(server):
    with server.openai() as connected:
        yield connected


def summary(choice):
    calls = [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or ()]
    return choice.message.content, calls, choice.finish_reason


def both_ways(api, **request):
    """The reply, once the client's own joining of its stream has given the same."""
    whole = api.chat.completions.create(**request)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict(), strict=True)
    state, warnings = openai.lib.streaming.chat.ChatCompletionStreamState(), []
    for chunk in api.chat.completions.create(**request, stream=True):
        state.handle_chunk(chunk)
        warnings += getattr(chunk, "warnings", [])
    joined = state.current_completion_snapshot
    assert [*map(summary, joined.choices)] == [*map(summary, whole.choices)]
    assert warnings == getattr(whole, "warnings", [])
    return whole


def test_a_model_calls_a_tool_by_its_own_choice(api):
    (choice,) = both_ways(api, **TAUGHT, tools=[WEATHER]).choices
    assert summary(choice) == (None, [("get_weather", '{"city": "Paris"}')], "tool_calls")
    assert re.fullmatch("[A-Za-z0-9]{9}", choice.message.tool_calls[0].id)


def test_a_call_and_its_result_can_be_sent_back_and_reach_the_model(api, client):
    class Weather(pydantic.BaseModel):
        city: Literal["Oslo", "Paris"]

    tools = [openai.pydantic_function_tool(Weather)]
    with api.chat.completions.stream(**ASKED, tools=tools, tool_choice=named("Weather")) as stream:
        said = stream.get_final_completion().choices[0].message
    (call,) = said.tool_calls
    assert isinstance(call.function.parsed_arguments, Weather)
    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 41 degrees."}
    messages = [*ASKED["messages"], said.model_dump(), result]
    reply = api.chat.completions.create(
        model="smol", messages=messages, max_tokens=1, logprobs=True
    )
    written = (
        f'<tool_call>{{"name": "Weather", "arguments": {call.function.arguments}}}</tool_call>'
    )
    messages[1] = {"role": "assistant", "content": written}
    request = "Use this to answer my question in plain words."  # since no tool may be called
    messages[2] = asking(f"Weather returned:\nIt is 41 degrees.\n\n{request}")
    expected = client.generate(messages=messages, model="smol", max_tokens=1, logprobs=True)
    assert reply.choices[0].logprobs.content[0].logprob == expected.logprobs[0].logprob


def test_required_calls_fit_their_own_tools_schemas_whatever_is_sampled(api):
    def referring(kind, key, **more):
        return taking("x", {"$ref": f"#/{key}/X"}, **{key: {"X": kind}}, **more)

    schemas = {
        "a": referring({"type": "boolean"}, "$defs"),
        "b": referring({"enum": ["é", 2]}, "$defs"),
        "c": referring(
            {"anyOf": [{"type": "null"}, {"$ref": "#"}]},
            "definitions",
            **{"$schema": "http://json-schema.org/draft-07/schema#"},
        ),
        "d": None,
    }
    reply = api.chat.completions.create(
        model="smol",
        messages=[asking("Go.")],
        tools=[tool(*each) for each in schemas.items()],
        tool_choice="required",
        parallel_tool_calls=False,
        **{"n": 24, "temperature": 100, "seed": 1, "max_tokens": 120},
    )
    calls = [call.function for choice in reply.choices for call in choice.message.tool_calls]
    assert len(calls) == 24 and {call.name for call in calls} == schemas.keys()
    for call in calls:
        jsonschema.validate(json.loads(call.arguments), schemas[call.name] or {"const": {}})


def test_several_calls_in_several_sequences_have_their_own_ids_and_places(api):
    request = {"n": 4, "temperature": 100, "seed": 3, "max_tokens": 600, "tool_choice": "required"}
    reply = both_ways(api, **ASKED | request, tools=[tool("a"), tool("b")])
    ids = [call.id for choice in reply.choices for call in choice.message.tool_calls]
    assert len({*ids}) == len(ids) > 4


def test_a_named_tool_is_called_once_whatever_was_asked(api):
    reply = both_ways(api, **ASKED, tools=[WEATHER, tool("wait")], tool_choice=named("wait"))
    assert summary(reply.choices[0]) == (None, [("wait", "{}")], "tool_calls")


def test_a_call_that_is_cut_is_content_with_a_warning(api):
    reply = both_ways(api, **ASKED | {"max_tokens": 12}, tools=[WEATHER], tool_choice="required")
    content, calls, reason = summary(reply.choices[0])
    assert content.startswith('[{"name": "get_weather"') and (calls, reason) == ([], "length")
    assert [each["kind"] for each in reply.warnings] == ["bad_tool_call"]


def test_a_response_format_leaves_the_model_free_to_call_or_to_answer(api):
    schema = taking("ok", {"type": "boolean"}, additionalProperties=False)
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    request = {"n": 8, "temperature": 100, "seed": 1, "parallel_tool_calls": False}
    reply = api.chat.completions.create(**ASKED | request, tools=[tool("a")], response_format=form)
    found = {
        (content and content[:6], reason) for content, _, reason in map(summary, reply.choices)
    }
    assert found == {(None, "tool_calls"), ('{"ok":', "stop")}


def test_a_strict_tool_is_not_vouched_for_by_a_response_format(api):
    strict = tool("get_weather", taking("city", {"type": "integer"}), strict=True)
    call = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
    form = {
        "type": "json_schema",
        "json_schema": {"name": "a", "schema": {"const": json.loads(call)}},
    }
    request = {"n": 8, "temperature": 100, "seed": 1, "parallel_tool_calls": False}
    reply = api.chat.completions.create(**ASKED | request, tools=[strict], response_format=form)
    assert "doubtful_tool_call" in {each["kind"] for each in reply.warnings}


def test_tools_that_may_not_be_called_change_nothing(api):
    request = ASKED | {"max_tokens": 4}
    plain = api.chat.completions.create(**request)
    reply = api.chat.completions.create(**request, tools=[WEATHER], tool_choice="none")
    assert (reply.choices, reply.usage.total_tokens) == (plain.choices, plain.usage.total_tokens)


def test_the_docs_request_gives_a_call(server):
    (body,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs/openai.md").read_text("utf-8"), re.S)
    status, reply = server.ask("/v1/chat/completions", json.loads(body) | {"model": "smol"})
    assert (status, reply["choices"][0]["finish_reason"]) == (200, "tool_calls")


def with_arguments(text):
    asked, said, result = exchange("Oslo")
    said["tool_calls"][0]["function"]["arguments"] = text
    return {"messages": [asked, said, result]}


@pytest.mark.parametrize(
    ("given", "param", "cause"),
    [
        ({"tools": [], "tool_choice": "required"}, "tool_choice", "needs tools"),
        ({"tool_choice": named("other")}, "tool_choice", "'other' is not in tools"),
        ({"tools": [WEATHER] * 2}, "tools", "2 are named"),
        ({"tools": [tool(f"t{n}") for n in range(129)]}, "tools", "128"),
        ({"tools": [tool('a"b')]}, "tools[0].function.name", "pattern"),
        ({"tools": [tool("a", {"$ref": "#/no"})], "tool_choice": "required"}, "tools", "/no"),
        ({"model": "t5"}, "tools", "chat template"),
        ({"tool_choice": "required", "num_beams": 2}, "num_beams", "a required call"),
        (
            {"tools": [tool("a", taking("id", {"enum": [2**60 + 1]}))], "tool_choice": "required"},
            "tools",
            "exactly",
        ),
        ({"regex": "a"}, "regex", "with tools"),
        ({"messages": exchange("Oslo")[::2]}, "messages[1].tool_call_id", "'call_Oslo' is unknown"),
        ({"messages": [{"role": "user"}]}, "messages[0].content", "required"),
        (with_arguments("{'a': 1}"), "messages[1].tool_calls[0].function.arguments", "JSON object"),
        (with_arguments("[1]"), "messages[1].tool_calls[0].function.arguments", "JSON object"),
        (with_arguments(" " * 2**21 + "{}"), "messages", "too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_that_makes_no_sense_is_refused_by_name(server, given, param, cause):
    status, reply = server.ask("/v1/chat/completions", ASKED | {"tools": [WEATHER]} | given)
    assert (status, reply["error"]["param"]) == (400, param)
    assert cause in reply["error"]["message"]
