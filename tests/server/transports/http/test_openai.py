"""The real `openai` package against a real server."""

import numpy as np
import openai
import pydantic
import pytest

from octavo.proto.v1.options import Options
from octavo.server.transports.http import openai_routes
from octavo.server.transports.http.openai_chat_request import ChatRequest
from octavo.server.transports.http.openai_requests import CompletionRequest, EmbeddingRequest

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


@pytest.mark.parametrize("max_tokens", [0, 3])
@pytest.mark.parametrize("stream", [False, True])
def test_echo_scores_the_prompt_as_evaluation_harnesses_ask(api, client, max_tokens, stream):
    prompt = "Zoë counts: one, two,"
    options = {"model": "smol", "prompt": prompt, "max_tokens": max_tokens, "logprobs": 1}
    reply = api.completions.create(**options, echo=True, stream=stream)
    parts = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    text = "".join(part.text for part in parts)
    tokens, offsets, logprobs = (
        [value for part in parts for value in getattr(part.logprobs, column)]
        for column in ("tokens", "text_offset", "token_logprobs")
    )
    scored = client.score(prompt, model="smol").token_logprobs
    assert logprobs[: len(logprobs) - max_tokens] == [None, *scored]
    assert text == prompt + " three, four" * bool(max_tokens)
    assert all(text.startswith(t, at) or "\\x" in t for t, at in zip(tokens, offsets, strict=True))


def test_offsets_count_a_target_prefix(api):
    extra = {"target_prefix": "Das Haus"}
    (choice,) = api.completions.create(
        model="t5", prompt=PROMPT, logprobs=0, extra_body=extra
    ).choices
    first = choice.logprobs.tokens[0]
    assert choice.text.startswith("Das Haus" + first) and choice.logprobs.text_offset[0] == 8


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
        ({"logit_bias": {"five": 1}}, "logit_bias"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"extra_body": {"echo": True}}, "echo"),
        (
            {"extra_body": {"chat_template_kwargs": {"messages": []}}},
            "chat_template_kwargs.messages",
        ),
        (
            {"extra_body": {"continue_final_message": True, "add_generation_prompt": True}},
            "add_generation_prompt",
        ),
        ({"reasoning_effort": "low"}, "reasoning_effort"),
        ({"temperature": -1}, "temperature"),
        ({"n": 2}, "n"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
        ),
        ({"messages": [{"role": "function", "content": "x"}]}, "messages[0].role"),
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


HARMLESS = {
    **{"user": "u", "safety_identifier": "s", "metadata": {"a": "b"}, "store": True},
    **{"service_tier": "flex", "prompt_cache_key": "k", "prompt_cache_retention": "24h"},
    "prompt_cache_options": {"mode": "explicit"},
}


def test_fields_that_cannot_change_an_answer_are_accepted_and_do_not(api):
    part = {"type": "text", "text": "Hi.", "prompt_cache_breakpoint": {"mode": "explicit"}}
    said = {"role": "assistant", "content": "{}", "parsed": {}, "annotations": [{}], "name": "Bo"}
    refusal = {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
    messages = [{"role": "user", "content": [part], "name": "Ada"}, said, refusal, MESSAGES[1]]
    more = {"modalities": ["text"], "verbosity": "medium", "reasoning_effort": "none"}
    more |= {"prediction": {"type": "content", "content": "a"}, "function_call": "none"}
    more |= {"stream_options": {"include_obfuscation": True}, "tools": [], "logit_bias": []}
    turns = [("user", "Hi."), ("assistant", "{}"), ("assistant", "No.")]
    plain = [*({"role": role, "content": text} for role, text in turns), MESSAGES[1]]
    chat = api.chat.completions.create
    assert (
        chat(model="tiny", messages=messages, max_tokens=4, **HARMLESS, **more).choices
        == chat(model="tiny", messages=plain, max_tokens=4).choices
    )
    request = {"model": "tiny", "prompt": "a", "n": 2} | SAMPLED
    assert (
        api.completions.create(**request, best_of=2, extra_body=HARMLESS).choices
        == api.completions.create(**request).choices
    )
    assert api.embeddings.create(model="embed", input="a", extra_body=HARMLESS).data


@pytest.mark.parametrize(
    ("theirs", "ours", "refused"),
    [
        (
            openai.types.chat.completion_create_params.CompletionCreateParamsBase,
            ChatRequest,
            {"audio", "moderation", "web_search_options"},
        ),
        (
            openai.types.completion_create_params.CompletionCreateParamsBase,
            CompletionRequest,
            set(),
        ),
        (openai.types.EmbeddingCreateParams, EmbeddingRequest, set()),
    ],
)
def test_every_parameter_of_the_openai_package_is_known_or_refused_on_purpose(
    theirs, ours, refused
):
    assert theirs.__annotations__.keys() - ours.model_fields.keys() <= refused


def test_a_top_p_of_0_is_greedy(api):
    request = {"model": "tiny", "prompt": "a", "max_tokens": 8}
    (greedy,) = api.completions.create(**request, temperature=0).choices
    sampled = api.completions.create(**request, temperature=2, top_p=0, n=2).choices
    assert [choice.text for choice in sampled] == [greedy.text] * 2


def test_sampling_options_reach_the_service_in_its_own_forms():
    same = {"min_p": 0.1, "frequency_penalty": 0.5, "presence_penalty": -1, "target_prefix": "a"}
    same |= {"stop_token_ids": [], "echo": True}
    body = CompletionRequest.model_validate({"prompt": "a", "logit_bias": {"5": -100}} | same)
    assert body.options() == Options(**same, logit_bias={5: -100}, logprobs=False)


def test_a_last_message_is_continued_or_left_closed(api, client):
    asked = {"role": "user", "content": "Count to six."}
    messages = [asked, {"role": "assistant", "content": "One, two, three,"}]

    def chat(**more):
        return api.chat.completions.create(
            model="smol", messages=messages, max_tokens=5, extra_body=more
        )

    assert chat(continue_final_message=True).choices[0].message.content == " four, five, six"
    opening = len(client.tokenize("<|im_start|>assistant\n", model="smol"))
    closed = chat(add_generation_prompt=False)
    assert chat().usage.prompt_tokens - closed.usage.prompt_tokens == opening


def test_chat_template_kwargs_reach_the_template(api):
    def prompt_tokens(**variables):
        more = {"max_tokens": 1, "extra_body": {"chat_template_kwargs": variables}}
        return api.chat.completions.create(model="tiny", messages=MESSAGES, **more).usage

    assert prompt_tokens(bos_token="<s>" * 4).prompt_tokens == prompt_tokens().prompt_tokens + 3


@pytest.mark.parametrize(
    ("path", "body", "most"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": "word " * 9000}]}, 8192),
        ("chat/completions", {"messages": MESSAGES, "max_tokens": 8190, "stream": True}, 8192),
        ("completions", {"model": "t5", "prompt": "word " * 600}, 512),
        ("embeddings", {"model": "embed", "input": "word " * 600}, 256),
    ],
    ids=["prompt", "max_tokens", "source", "embedding"],
)
def test_an_overflow_has_the_words_that_litellm_and_langchain_look_for(server, path, body, most):
    status, reply = server.ask(f"/v1/{path}", {"model": "smol"} | body)
    assert (status, reply["error"]["code"]) == (400, "INPUT_TOO_LONG")
    assert f"This model's maximum context length is {most} tokens" in reply["error"]["message"]
    assert "context_length_exceeded" in reply["error"]["message"]


@pytest.mark.parametrize("ids", [[9906, 13], [[9906, 13], [15339]]])
def test_token_ids_to_embed_are_refused_with_langchains_remedy(api, ids):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False") as caught:
        api.embeddings.create(model="embed", input=ids)
    assert caught.value.param == "input"


@pytest.mark.parametrize(
    ("stop", "text"), [(None, "a 🦒 é, b, c"), (["b, d"], "a 🦒 é, b, c"), (["é, b"], "a 🦒 ")]
)
@pytest.mark.parametrize("model", ["smol", "tiny"])
def test_text_offsets_index_the_text_streamed_and_not(api, model, stop, text):
    request = {"model": model, "prompt": "so", "logprobs": 0, "stop": stop, "max_tokens": 40}
    request["extra_body"] = {"choices": ["a 🦒 é, b, c"]}
    (whole,) = api.completions.create(**request).choices
    tokens, offsets = whole.logprobs.tokens, whole.logprobs.text_offset
    assert whole.text == text and offsets[-1] == len(text)
    assert offsets.count(text.index("🦒")) > 1
    for token, offset in zip(tokens[:-1], offsets, strict=False):
        assert "\\x" in token or token.startswith(text[offset:][: len(token)])
    parts = [chunk.choices[0].logprobs for chunk in api.completions.create(**request, stream=True)]
    for column, values in whole.logprobs.to_dict().items():
        assert [value for part in parts for value in getattr(part, column)] == values


def test_every_field_has_a_description():
    kinds = {
        k for route in openai_routes.ROUTES for k in (route.body, route.reply, route.event) if k
    }
    _, found = pydantic.json_schema.models_json_schema([(kind, "validation") for kind in kinds])
    fields = {
        f"{name}.{field}": about.get("description")
        for name, schema in found["$defs"].items()
        for field, about in schema["properties"].items()
    }
    assert len(fields) > 100 and not [name for name, about in fields.items() if not about]
