import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from support.programs import output_of
from support.servers import Server

TEXT = "🙂 Flights from 東京 to Orléans."


def test_each_task_gives_what_grpc_gives(server, client):
    def ask(task, model, **body):
        status, reply = server.ask(f"/api/{task}", {"model": model} | body)
        assert (status, reply["model"]) == (200, model)
        return reply

    translation = client.translate("Hello. It rained.", target="de", model="t5", align=True)
    assert ask("translate", "t5", text="Hello. It rained.", target="de", align=True) == asdict(
        translation
    )
    (labels,) = ask("classify", "bert", inputs=[{"text": TEXT, "text_pair": "b"}])[
        "classifications"
    ]
    assert labels["labels"] == [*map(asdict, client.classify([(TEXT, "b")], model="bert")[0])]
    (spans,) = ask("tag", "bert-tag", texts=[TEXT])["taggings"]
    assert spans["spans"] == [*map(asdict, client.tag([TEXT], model="bert-tag")[0])]
    answer = client.answer("Where?", context=TEXT, model="bert-answer")
    assert ask("answer", "bert-answer", question="Where?", context=TEXT)["answer"] == asdict(answer)
    (vector,) = ask("embed", "embed", texts=[TEXT])["embeddings"]
    assert vector["values"] == client.embed([TEXT], model="embed")[0].tolist()
    (ids,) = ask("tokenize", "tiny", prompts=[{"text": TEXT}])["token_ids"]
    assert ids["ids"] == client.tokenize(TEXT, model="tiny")
    options = {"max_tokens": 5, "num_beams": 2}
    (sequence,) = ask("generate", "tiny", prompts=[{"token_ids": ids}], options=options)[
        "sequences"
    ]
    assert sequence["score"] == client.generate(TEXT, model="tiny", **options).score
    (found,) = ask("attention", "tiny", prompt={"text": TEXT}, layers=[1], heads=[2])["maps"]
    expected = client.attention(TEXT, model="tiny", layers=[1], heads=[2]).maps[0].weights
    np.testing.assert_array_equal(np.reshape(found["weights"], expected.shape), expected)


@pytest.mark.parametrize(
    ("path", "body", "status", "phrase"),
    [
        ("/api/tag", {"texts": ["a"], "text": "a"}, 400, "text: is not supported"),
        ("/api/tag", {"texts": [1]}, 400, "texts[0]: "),
        ("/api/translate", {"model": "t5"}, 400, "text: Field required"),
        ("/api/generate", {"prompts": [], "options": {"choices": []}}, 400, "at least one"),
        ("/api/tag", b"[", 400, "must be a JSON object"),
        ("/api/tag", b'{"texts": ["\\ud800"]}', 400, "must be a JSON object"),
        ("/api/tag", {"model": "tiny", "texts": ["a"]}, 400, "has no task 'tag'"),
        ("/api/generate", {"prompts": [{"text": "a", "token_ids": {"ids": [1]}}]}, 400, "only"),
        ("/api/generate", {"prompts": [], "options": {"top_k": 2**40}}, 400, "options.top_k: "),
        ("/v1/embeddings", {"model": "embed", "input": [[1]]}, 400, "input"),
        ("/v1/responses", {}, 404, "/docs lists them"),
        ("/v1/models", {}, 405, "takes GET"),
    ],
)
def test_a_bad_request_gets_its_cause(server, path, body, status, phrase):
    found, reply = server.ask(path, body)
    assert found == status and phrase in reply["error"]["message"]


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("/api/classify", {"inputs": [{}]}, "inputs[0].text: Field required"),
        ("/api/classify", {"inputs": [{"text": "a"}, {"text_pair": "b"}]}, "inputs[1].text: Field"),
        ("/api/classify", {"inputs": [{"text": None}]}, "inputs[0].text: Field required"),
        ("/api/classify", {"inputs": ["a"]}, 'inputs[0]: must be an object, as in "inputs": [{"te'),
        ("/api/classify", {"inputs": "a"}, 'inputs: must be a list, as in "inputs": [{"text": "'),
        ("/api/embed", {"texts": "a"}, 'texts: must be a list, as in "texts": ["..."]'),
        ("/api/attention", {"prompt": "a"}, 'prompt: must be an object, as in "prompt": {"text"'),
        ("/api/attention", {"prompt": {}}, "prompt: needs one of text, token_ids, conversation"),
        ("/api/tokenize", {"prompts": [{"token_ids": {}}]}, "prompts[0].token_ids.ids: Field"),
        ("/api/generate", {"prompts": [{"conversation": {}}]}, "prompts[0].conversation.messages"),
        (
            "/api/generate",
            {"prompts": [{"conversation": {"messages": [{}]}}]},
            "prompts[0].conversation.messages[0].role: Field required",
        ),
    ],
)
def test_an_input_that_lacks_its_content_or_shape_is_refused(server, path, body, message):
    status, reply = server.ask(path, body)
    assert status == 400 and reply["error"]["message"].startswith(message)


def test_an_empty_text_that_is_written_out_is_still_an_input(server, client):
    status, reply = server.ask("/api/classify", {"model": "bert", "inputs": [{"text": ""}]})
    expected = client.classify([""], model="bert")[0]
    assert (status, reply["classifications"][0]["labels"]) == (200, [*map(asdict, expected)])


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ({"model": "tiny", "text": "a"}, "no maps of a translation"),
        ({"model": "t5", "text": "a", "target": "tlh"}, "target: the model lacks 'tlh'"),
        ({"model": "t5", "text": "a b " * 600, "target": "de"}, "text: is too long"),
    ],
)
def test_maps_of_a_translation_that_cannot_be_made_are_refused(server, body, phrase):
    status, reply = server.ask("/playground/attention", body)
    assert status == 400 and phrase in reply["error"]["message"]


def test_a_form_from_another_site_is_refused(server):
    body = {"model": "tiny", "prompt": "a"}
    status, reply = server.ask("/v1/completions", body, **{"Content-Type": "text/plain"})
    assert status == 400 and "application/json" in reply["error"]["message"]


def test_without_the_flag_there_is_no_api(bundle):
    with Server(bundle("llama")) as server:
        status, text = server.get("/v1/models")
    assert status == 404 and "--http-api" in text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t5", "bert-tag", "sentence-mean"])
def test_schemathesis_finds_no_server_error(bundle, tmp_path, name):
    """The model's name is filled in, so that requests reach it."""
    with Server(f"m={bundle(name)}", "--http-api", "--max-queue", 64) as server:
        document = json.loads(server.get("/openapi.json")[1])
        for schema in document["components"]["schemas"].values():
            if "model" in schema["properties"]:
                schema["properties"]["model"] = {"const": "m"}
        for operation in (each for path in document["paths"].values() for each in path.values()):
            # A deadline that passes is a 504, and is no fault of the server's.
            operation["parameters"] = [p for p in operation["parameters"] if p["in"] != "header"]
        (tmp_path / "openapi.json").write_text(json.dumps(document))
        checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
        paths = {"t5": "completions|generate|translate|attention|tokenize|models"}
        output_of(
            *(Path(sys.executable).with_name("schemathesis"), "run", "openapi.json"),
            *("--url", server.http, "--checks", checks, "--seed", 0, "--max-examples", 25),
            *("--include-path-regex", paths.get(name, "embed|classify|tag|answer")),
            *("--phases", "coverage,fuzzing", "--suppress-health-check", "all"),
            cwd=tmp_path,
        )
        assert server.metric("requests_total", model="m", status="OK") > 10
        assert "Traceback" not in server.log
