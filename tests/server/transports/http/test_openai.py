"""The real `openai` package against a real server."""

import numpy as np
import openai
import pydantic
import pytest

PROMPT = "translate English to German: The house is wonderful."
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Say 🦒 hi."}]
SAMPLED = {"temperature": 0.9, "top_p": 0.9, "seed": 7, "max_tokens": 12}


@pytest.fixture
def api(server):
    with server.openai() as connected:
        yield connected


def test_models_are_listed_and_found(api, client):
    assert [model.id for model in api.models.list()] == [m.name for m in client.list_models()]
    assert api.models.retrieve("t5").id == "t5"
    with pytest.raises(openai.NotFoundError, match="'org/name' is unknown") as caught:
        api.models.retrieve("org/name")
    assert (caught.value.code, caught.value.param) == ("UNKNOWN_MODEL", "model")


@pytest.mark.parametrize(("model", "prompt"), [("t5", PROMPT), ("smol", "One, two, three,")])
def test_completions_equal_grpc_streamed_and_not(api, client, model, prompt):
    prompts = [prompt, prompt[:-4]]
    results = client.generate_batch(prompts, model=model, num_return_sequences=2, **SAMPLED)
    expected = [sequence for result in results for sequence in result.sequences]
    request = {"model": model, "prompt": prompts, "n": 2} | SAMPLED

    whole = api.completions.create(**request)
    openai.types.Completion.model_validate(whole.to_dict(), strict=True)
    assert [(c.text, c.finish_reason) for c in whole.choices] == [
        (each.text, each.finish_reason) for each in expected
    ]
    counts = sum(r.prompt_tokens for r in results), sum(len(s.token_ids) for s in expected)
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == counts

    *chunks, last = api.completions.create(
        **request, stream=True, stream_options={"include_usage": True}
    )
    choices = [chunk.choices[0] for chunk in chunks]
    texts = ["".join(c.text for c in choices if c.index == index) for index in range(4)]
    assert texts == [each.text for each in expected]
    assert (last.choices, last.usage.total_tokens) == ([], sum(counts))


def test_chat_equals_grpc_streamed_and_not(api, client):
    expected = client.generate(messages=MESSAGES, model="smol", top_logprobs=3, **SAMPLED)
    request = {"model": "smol", "messages": MESSAGES, "logprobs": True, "top_logprobs": 3} | SAMPLED
    whole = api.chat.completions.create(**request)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict(), strict=True)
    with api.chat.completions.stream(**request) as stream:
        list(stream)
        joined = stream.current_completion_snapshot
    for (choice,) in (whole.choices, joined.choices):
        assert (choice.message.role, choice.message.content) == ("assistant", expected.text)
        entries = choice.logprobs.content
        assert [entry.logprob for entry in entries] == [each.logprob for each in expected.logprobs]
        assert [top.logprob for top in entries[0].top_logprobs] == [
            *expected.logprobs[0].top.values()
        ]
        assert b"".join(bytes(entry.bytes) for entry in entries).startswith(expected.text.encode())


def test_an_answer_can_be_sent_back_and_content_may_come_in_parts(api, client):
    said = (
        api.chat.completions.create(model="smol", messages=MESSAGES, max_tokens=4)
        .choices[0]
        .message
    )
    parts = {"role": "user", "content": [{"type": "text", "text": "Again."}]}
    messages = [
        {"role": "developer", "content": "Be brief."},
        MESSAGES[1],
        said.model_dump(),
        parts,
    ]
    reply = api.chat.completions.create(model="smol", messages=messages, max_completion_tokens=5)
    plain = [
        *MESSAGES,
        {"role": "assistant", "content": said.content},
        {"role": "user", "content": "Again."},
    ]
    assert (
        reply.choices[0].message.content
        == client.generate(messages=plain, model="smol", max_tokens=5).text
    )


def test_an_encoder_decoder_answers_one_turn_with_beams(api, client):
    messages = [{"role": "user", "content": PROMPT}]
    reply = api.chat.completions.create(model="t5", messages=messages, extra_body={"num_beams": 4})
    assert reply.choices[0].message.content == client.generate(PROMPT, model="t5", num_beams=4).text


@pytest.mark.parametrize(("model", "prompt"), [("t5", PROMPT), ("smol", "One, two, three,")])
def test_completions_take_token_ids_and_give_logprobs(api, client, model, prompt):
    ids = client.tokenize(prompt, model=model)
    expected = client.generate(ids, model=model, max_tokens=4, logprobs=True)
    (choice,) = api.completions.create(model=model, prompt=ids, max_tokens=4, logprobs=2).choices
    found = choice.logprobs
    assert found.token_logprobs == [each.logprob for each in expected.logprobs]
    assert [
        choice.text[at:][: len(t)] for at, t in zip(found.text_offset, found.tokens, strict=True)
    ] == found.tokens
    assert [len(top) for top in found.top_logprobs] == [2] * 4


def test_embeddings_as_base64_and_as_floats_equal_grpc(api, client):
    texts = ["one", "A longer text."]
    for form in ({}, {"encoding_format": "float"}):
        reply = api.embeddings.create(model="embed", input=texts, **form)
        vectors = np.array([each.embedding for each in reply.data], np.float32)
        np.testing.assert_array_equal(vectors, client.embed(texts, model="embed"))
    assert reply.usage.prompt_tokens == 3 + 6
    assert len(api.embeddings.create(model="embed", input="one", dimensions=384).data) == 1


def test_a_pydantic_model_is_parsed(api):
    class City(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=12)
        is_capital: bool

    reply = api.chat.completions.parse(model="smol", messages=MESSAGES, response_format=City)
    assert isinstance(reply.choices[0].message.parsed, City)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("given", "param"),
    [
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"logit_bias": {"5": 1}}, "logit_bias"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"reasoning_effort": "low"}, "reasoning_effort"),
        ({"temperature": -1}, "temperature"),
        ({"n": 2}, "n"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
        ),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": "word " * 9000}]}, "messages"),
        ({"model": "t5", "messages": MESSAGES * 2}, "messages"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}}},
            "response_format",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(api, given, param, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        api.chat.completions.create(
            **{"model": "smol", "messages": MESSAGES} | given, stream=stream
        )
    assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")
    assert caught.value.body["message"].startswith(f"{param}: ") and caught.value.request_id


def test_parameters_that_ask_for_nothing_pass(api):
    harmless = {"presence_penalty": 0, "logit_bias": {}, "echo": False, "best_of": 1, "stop": ""}
    harmless["extra_body"] = {"top_k": -1, "min_p": 0, "unheard_of": None}
    assert api.completions.create(
        model="tiny", prompt="a", max_tokens=1, user="u", **harmless
    ).choices
