"""/openapi.json and /docs: every field is described, and every example works."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from support.programs import output_of
from support.speech import LINES, encoded, spoken

# By the last part of a route. T5 takes the rest.
MODELS = {
    **dict.fromkeys(["embed", "embeddings"], "embed"),
    **dict.fromkeys(["transcribe", "transcriptions", "translations"], "whisper"),
    "classify": "bert",
    "rerank": "roberta",
    "tag": "bert-tag",
    "answer": "bert-answer",
    "fill_mask": "masked",
}


@pytest.fixture(scope="module")
def document(server):
    return json.loads(server.get("/openapi.json")[1])


def model_for(path):
    return MODELS.get(path.rpartition("/")[2], "t5")


def test_every_field_has_a_description(document):
    fields = {
        f"{name}.{field}": about.get("description")
        for name, schema in document["components"]["schemas"].items()
        for field, about in schema["properties"].items()
    }
    assert fields["GenerationOptions.num_beams"] == "Searches with this many beams."
    assert [name for name, description in fields.items() if not description] == []


def test_every_reference_leads_to_a_schema(document):
    def references_in(part):
        if isinstance(part, dict) and "$ref" in part:
            yield part["$ref"].rpartition("/")[2]
        for inner in part.values() if isinstance(part, dict) else part:
            if isinstance(inner, dict | list):
                yield from references_in(inner)

    assert {*references_in(document)} == document["components"]["schemas"].keys()


def test_every_route_that_takes_a_body_has_an_example_that_is_accepted(server, document):
    posts = {path: each["post"] for path, each in document["paths"].items() if "post" in each}
    assert {"/api/generate", "/v1/completions", "/v1/rerank", "/v2/rerank"} <= posts.keys()
    for path, operation in posts.items():
        if "/audio/" in path:  # which take a form, as the next test sends it
            continue
        example = operation["requestBody"]["content"]["application/json"]["example"]
        assert example, path
        status, reply = server.ask(path, example | {"model": model_for(path)})
        assert status == 200 and not reply.get("warnings"), (path, reply)


def test_the_page_shows_the_fields_and_a_command_that_runs_for_each_route(
    server, document, page, tmp_path
):
    (tmp_path / "talk.flac").write_bytes(encoded(spoken(LINES[1]), "flac"))
    page.goto(f"{server.http}/docs")
    for path in document["paths"]:
        text = page.locator(f"[id='{path}'] pre").text_content()
        command = shlex.split(text.replace("\\\n", "").replace("google-t5/t5-small", "t5"))
        if "--json" in command:
            command[-1] = json.dumps(json.loads(command[-1]) | {"model": model_for(path)})
        command += ["-F", "model=whisper"] * ("-F" in command)
        reply = output_of(*command, "--fail", "--silent", cwd=tmp_path)
        assert LINES[1] in reply if "transcriptions" in path else json.loads(reply)
    page.get_by_role("link", name="TranslateRequest").click()
    row = page.locator("#TranslateRequest tr", has_text="glossary")
    expect(row).to_contain_text("Terms, each with the translation that must be used for it.")
    expect(row).to_be_in_viewport()
