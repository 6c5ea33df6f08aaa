"""A field that a route lacks is refused with the name of the one that was meant."""

import pytest

GENERATE, CHAT, COMPLETE = "/api/generate", "/v1/chat/completions", "/v1/completions"
# Their name for an option, and ours.
OPTIONS = {
    "use_beam_search": "num_beams",
    "beam_size": "num_beams",
    "max_new_tokens": "max_tokens",
    "max_decoding_length": "max_tokens",
    "min_new_tokens": "min_tokens",
    "do_sample": "temperature",
    "sampling_topk": "top_k",
    "stop_strings": "stop",
    "eos_token_id": "stop_token_ids",
    "guided_regex": "regex",
    "guided_choice": "choices",
    "truncate_prompt_tokens": "truncate",
    "maxTokens": "max_tokens",
    "max_token": "max_tokens",
}


def advice(server, path, body):
    status, reply = server.ask(path, body)
    field, _, said = reply["error"]["message"].partition(": is not supported. ")
    assert (status, reply["error"]["code"]) == (400, "INVALID_FIELD")
    assert reply["error"]["param"] == field
    return said


@pytest.mark.parametrize("theirs", OPTIONS)
def test_an_option_is_found_wherever_it_was_put(server, theirs):
    for path in (GENERATE, "/api/translate"):
        for body in ({theirs: 1}, {"options": {theirs: 1}}):
            assert advice(server, path, body).startswith(f"Use options.{OPTIONS[theirs]}")
    for path in (CHAT, COMPLETE):
        assert advice(server, path, {theirs: 1}).startswith(f"Use {OPTIONS[theirs]}")


@pytest.mark.parametrize(
    ("path", "body", "start"),
    [
        (GENERATE, {"num_beams": 4}, "Use options.num_beams: searches with this many beams."),
        (GENERATE, {"prompts": [{"text": "a", "seed": 1}]}, "Use options.seed:"),
        (GENERATE, {"options": {"priority": "low"}}, "Use priority:"),
        ("/api/translate", {"options": {"target": "de"}}, "Use target:"),
        (GENERATE, {"prompt": "a"}, 'Use prompts, as in [{"text": "..."}].'),
        (GENERATE, {"inputs": "a"}, "Use prompts,"),
        (GENERATE, {"prompts": [{"prompt": "a"}]}, "Use prompts[0].text:"),
        (GENERATE, {"messages": []}, 'Use prompts[0].conversation.messages, as in [{"role": '),
        (GENERATE, {"prompt_token_ids": [1]}, 'Use prompts[0].token_ids, as in {"ids": [1]}.'),
        (GENERATE, {"guided_json": {}}, "Use options.json_schema:"),
        (GENERATE, {"n": 2}, "Use options.num_return_sequences:"),
        (GENERATE, {"parameters": {}}, "Use options"),
        (GENERATE, {"stream": True}, "/v1/completions and /v1/chat/completions stream."),
        ("/api/embed", {"inputs": "a"}, 'Use texts, as in ["..."].'),
        ("/api/tag", {"text": "a"}, "Use texts,"),
        ("/api/translate", {"texts": ["a"]}, "Use text:"),
        ("/api/translate", {"tgt_lang": "de"}, "Use target:"),
        ("/api/classify", {"candidate_labels": ["a"]}, "Use labels,"),
        ("/api/classify", {"text": "a"}, 'Use inputs, as in [{"text": "..."}].'),
        ("/api/classify", {"text_pair": "a"}, "Use inputs[0].text_pair:"),
        ("/api/classify", {"parameters": {}}, "Put its fields at the top of the body."),
        ("/api/rerank", {"texts": ["a"]}, "Use documents,"),
        ("/api/rerank", {"top_k": 1}, "Use top_n:"),
        ("/api/answer", {"query": "a"}, "Use question:"),
        ("/v2/rerank", {"texts": ["a"]}, "Use documents"),
        ("/v1/embeddings", {"inputs": "a"}, "Use input"),
        ("/v1/embeddings", {"truncate_prompt_tokens": 8}, "Use truncate"),
        (COMPLETE, {"prompts": ["a"]}, "Use prompt"),
        (COMPLETE, {"messages": []}, "Use prompt"),
        (CHAT, {"prompt": "a"}, "Use messages,"),
        (CHAT, {"guided_json": {}}, "Use response_format"),
        (CHAT, {"num_return_sequences": 2}, "Use n"),
        (CHAT, {"extra_body": {"top_k": 1}}, "Put its fields at the top of the body."),
        (CHAT, {"temprature": 1}, "Did you mean temperature?"),
        (GENERATE, {"options": {"num_beems": 1}}, "Did you mean options.num_beams?"),
        ("/api/embed", {"modle": "a"}, "Did you mean model?"),
    ],
)
def test_the_field_that_was_meant_is_named(server, path, body, start):
    assert advice(server, path, body).startswith(start)


@pytest.mark.parametrize(
    "name",
    ["top_a", "typical_p", "add_special_tokens", "encoder_repetition_penalty", "x" * 10**5],
    ids=lambda name: name[:30],
)
def test_a_setting_that_we_lack_is_not_taken_for_another(server, name):
    assert advice(server, GENERATE, {"options": {name: 1}}) == "Leave it out."
