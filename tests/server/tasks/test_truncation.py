"""`--truncate`, and the warning that every cut input gets."""

import pytest

from support.servers import Server, refusal

LONG = "We walked to the harbour before the shops had opened. " * 200
CALLS = {
    "/api/embed": {"model": "prompted", "texts": ["short", LONG]},
    "/api/classify": {"model": "roberta", "inputs": [{"text": "short"}, {"text": LONG}]},
    "/api/rerank": {"model": "roberta", "query": "where", "documents": ["short", LONG]},
    "/api/tag": {"model": "bert-tag", "texts": ["short", LONG]},
    "/api/generate": {"model": "tiny-t5", "prompts": [{"text": "short"}, {"text": LONG}]},
    "/v1/embeddings": {"model": "prompted", "input": ["short", LONG]},
    "/v1/completions": {"model": "tiny", "prompt": ["short", LONG], "max_tokens": 2},
    "/v2/rerank": {"model": "roberta", "query": "where", "documents": ["short", LONG]},
}
ZERO_SHOT = "/api/classify", CALLS["/api/classify"] | {"model": "nli", "labels": ["a", "b"]}


@pytest.fixture(scope="module")
def truncating(bundle):
    names = {"prompted": "sentence-qwen3", "tiny": "llama", "tiny-t5": "t5", "nli": "bart-nli"}
    names |= {"roberta": "roberta", "bert-tag": "bert-tag"}
    models = [f"{name}={bundle(kind)}" for name, kind in names.items()]
    with Server(*models, "--http-api", "--truncate") as running:
        yield running


def asking(path, body, truncate):
    option = {"truncate": truncate}
    return path, body | ({"options": option} if path == "/api/generate" else option)


@pytest.mark.parametrize(("path", "body"), [*CALLS.items(), ZERO_SHOT], ids=[*CALLS, "zero-shot"])
def test_the_flag_cuts_as_a_call_may_ask_and_says_so(server, truncating, path, body):
    status, reply = truncating.ask(path, body)
    assert status == 200
    assert [(each["kind"], each["input_index"]) for each in reply["warnings"]] == [("cut_input", 1)]
    _, asked = server.ask(*asking(path, body, True))
    assert reply | {"id": 0, "created": 0} == asked | {"id": 0, "created": 0}
    assert truncating.ask(*asking(path, body, False))[0] == server.ask(path, body)[0] == 400


@pytest.mark.parametrize(("truncate", "lines"), [(None, 1), (True, 0)])
def test_the_client_logs_a_cut_that_it_did_not_ask_for(truncating, caplog, truncate, lines):
    with truncating.client() as client:
        client.embed([LONG], model="prompted", truncate=truncate)
    assert caplog.text.count("texts[0] was cut to") == lines


def test_the_flag_leaves_a_prompt_that_fits(truncating):
    with truncating.client() as client:
        result = client.generate([5] * 1020, model="tiny")
        assert (result.prompt_tokens, result.warnings) == (1020, [])
        result = client.generate([5] * 1020, model="tiny", max_tokens=10)
        assert result.prompt_tokens == 1014
        assert result.warnings[0].message == "prompts[0] was cut to 1014 tokens, and lost its start"
        too_many = refusal(client.generate, [5] * 9, model="tiny", max_tokens=1020)[2]
        assert "after a prompt of 9" in too_many
        assert refusal(client.score, [5] * 1025, model="tiny")[1] == "INPUT_TOO_LONG"


def test_a_long_query_is_not_blamed_on_a_document(client):
    assert refusal(client.rerank, LONG, ["a"], model="roberta")[2].startswith("query: has")
