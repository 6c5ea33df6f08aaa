import json
from functools import partial

import litellm
import pytest
from cases import (
    ADA,
    DOCUMENTS,
    PERSON_TEXT,
    QUERY,
    QUESTION,
    TOO_LONG,
    WEATHER_QUESTION,
    Person,
    get_weather,
    nearest,
)

litellm.telemetry = False
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": get_weather.__doc__, "parameters": CITY}
TOOLS = [{"type": "function", "function": FUNCTION}]


def said(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(params=["openai", "hosted_vllm"])
def provider(request):
    """A program that called vLLM has the second."""
    return request.param


@pytest.fixture
def complete(provider, url, key):
    return partial(litellm.completion, f"{provider}/chat", api_base=f"{url}/v1", api_key=key)


def test_chat(complete):
    (choice,) = complete(said(QUESTION)).choices
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"


def test_streaming(complete):
    pieces = [each.choices[0].delta.content or "" for each in complete(said(QUESTION), stream=True)]
    assert len(pieces) > 1
    assert "".join(pieces) == complete(said(QUESTION)).choices[0].message.content


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_call_and_its_result(complete, stream):
    messages = said(WEATHER_QUESTION)
    reply = complete(messages, tools=TOOLS, tool_choice="required", stream=stream)
    (choice,) = (litellm.stream_chunk_builder([*reply]) if stream else reply).choices
    (call,) = choice.message.tool_calls
    arguments = json.loads(call.function.arguments)
    assert (choice.finish_reason, arguments) == ("tool_calls", {"city": "Paris"})
    result = {"role": "tool", "tool_call_id": call.id, "name": call.function.name}
    messages += [choice.message, result | {"content": get_weather(**arguments)}]
    assert "17" in complete(messages, tools=TOOLS).choices[0].message.content


def test_structured_output(complete):
    reply = complete(said(PERSON_TEXT), response_format=Person)
    assert Person.model_validate_json(reply.choices[0].message.content) == ADA


def test_a_context_overflow_is_recognized(complete):
    with pytest.raises(litellm.ContextWindowExceededError):
        complete(said(TOO_LONG))


def test_embeddings(provider, url, key):
    reply = litellm.embedding(
        f"{provider}/embed", [QUERY, *DOCUMENTS], api_base=f"{url}/v1", api_key=key
    )
    query, *documents = (each["embedding"] for each in reply.data)
    assert nearest(query, documents) == 1


@pytest.mark.parametrize(
    ("prefix", "path"), [("cohere", ""), ("cohere", "/v1/rerank"), ("hosted_vllm", "/v1")]
)
def test_reranking(url, key, prefix, path):
    reply = litellm.rerank(f"{prefix}/rerank", QUERY, DOCUMENTS, api_base=url + path, api_key=key)
    best = reply.results[0]
    assert (best["index"], best["document"]["text"]) == (1, DOCUMENTS[1])
    assert best["relevance_score"] > 0.9
