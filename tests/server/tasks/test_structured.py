import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from support.models import LocalModel
from support.schemas import SCHEMAS
from support.servers import FaultyServer, Server, octavo, refusal, wait_until


def nested(definitions, depth):
    """Each definition is that deep, and ends in the next."""
    chain = {}
    for number in range(definitions):
        chain[f"d{number}"] = {"$ref": f"#/$defs/d{number + 1}"}
        for _ in range(depth):
            chain[f"d{number}"] = {"items": chain[f"d{number}"]}
    return {"$ref": "#/$defs/d0", "$defs": chain | {f"d{definitions}": {"type": "null"}}}


@pytest.mark.parametrize("schema", [nested(10, 100), nested(900, 0)], ids=["deep", "long"])
def test_the_deepest_schemas_compile(client, schema):
    assert client.generate("a", model="tiny", json_schema=schema, max_tokens=8).token_ids


def test_sampled_outputs_finish_and_fit_their_schemas(client):
    def sample(name):
        messages = [{"role": "user", "content": f"Write JSON for a {name}."}]
        options = {"temperature": 1, "seed": 0, "num_return_sequences": 20, "max_tokens": 128}
        return client.generate(
            messages=messages, model="smol", json_schema=SCHEMAS[name], **options
        )

    with ThreadPoolExecutor(10) as pool:
        results = dict(zip(SCHEMAS, pool.map(sample, SCHEMAS), strict=True))
    finished = [
        (name, sequence.text)
        for name, result in results.items()
        for sequence in result.sequences
        if sequence.finish_reason == "stop"
    ]
    print(f"{len(finished)} of 200 finished, and {len(set(finished))} of those differ")
    assert len(finished) >= 180 and len(set(finished)) > 100
    for name, output in finished:
        jsonschema.validate(
            json.loads(output), SCHEMAS[name], format_checker=jsonschema.FormatChecker()
        )


@pytest.mark.parametrize("model", ["t5", "smol", "tiny", "tiny-t5"])
@pytest.mark.parametrize("pattern", [r"^\d{3}-[a-z]{2,5}$", r"[ -~]{4}", r"(ä|üb){2} ja"])
def test_a_regular_expression_is_matched_with_every_kind_of_tokenizer(client, model, pattern):
    options = {"model": model, "regex": pattern, "temperature": 2, "seed": 1}
    result = client.generate("Say it:", num_return_sequences=8, **options)
    assert all(re.fullmatch(pattern, each.text) for each in result.sequences)
    assert "".join(chunk.text for chunk in client.stream("Say it:", **options)) == result.text


def test_the_model_makes_the_choice(client):
    choices = ["Guten Morgen.", "Danke.", "\x7f", 'Das "Haus"\\']
    for english, german in (("Good morning.", choices[0]), ("Thank you.", choices[1])):
        prompt = f"translate English to German: {english}"
        assert client.generate(prompt, model="t5", choices=choices).text == german


@pytest.mark.parametrize("model", ["t5", "smol"])
def test_forced_text_takes_its_usual_tokens(client, model):
    text = "The quick brown fox jumps over the lazy dog."
    result = client.generate("Say:", model=model, choices=[text], temperature=100, seed=0)
    usual = client.tokenize(text, model=model)  # T5's has the end token
    assert (result.text, result.token_ids[: len(usual)]) == (text, usual)


def test_it_does_so_in_a_replicas_process_too(bundle):
    text = " far from four foxes"
    with Server(bundle("llama"), "--replicas", 2) as server, server.client() as client:
        result = client.generate("a", choices=[text], temperature=100, seed=0)
        assert result.token_ids[:-1] == client.tokenize(f"a{text}")[len(client.tokenize("a")) :]


def test_a_chat_answer_has_no_space_that_its_tokenizer_would_drop(client):
    messages = [{"role": "user", "content": "Hi"}]
    assert client.generate(messages=messages, model="tiny", choices=[" fa"]).text == " fa"


def test_a_mask_touches_no_neighbour_and_no_later_step(bundle):
    model, free = LocalModel(bundle("llama")), {"max_tokens": 30, "ignore_eos": True}
    alone = model.generate("Once", **free)
    constrained = model.generate("Twice", regex="[a-c]{9}")
    assert model.generate("Once", **free) == alone
    jobs = model.add("Once", **free), model.add("Twice", regex="[a-c]{9}")
    assert [model.tokens(job) for job in jobs] == [alone, constrained]


def test_a_forced_first_token_is_no_part_of_the_text(bundle):
    model = LocalModel(bundle("bart"))
    tokens = model.generate("A text.", choices=["yes"])
    assert (tokens[0], model.tokenizer.output.decode(tokens)) == (2, "yes")


def test_candidates_are_only_those_that_the_grammar_allows(client):
    result = client.generate("a", model="tiny-t5", regex="[xy]", top_logprobs=5)
    assert [len(entry.top) for entry in result.logprobs] == [2, 1]


def test_other_calls_go_on_while_a_grammar_compiles(bundle):
    with FaultyServer(bundle("llama")) as server, ThreadPoolExecutor() as pool:
        client = server.client()
        server.set_fault("slow grammars")
        calls = [pool.submit(client.generate, "a", regex="b") for _ in range(5)]
        wait_until(lambda: server.metric("queue_used_requests") == 5)
        stream = client.stream("word " * 120, max_tokens=50, ignore_eos=True, timeout=60)
        assert sum(len(chunk.token_ids) for chunk in stream) == 50
        assert not any(call.done() for call in calls)
        server.set_fault("")
        assert [call.result().text for call in calls] == ["b"] * 5


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"json_schema": "{"}, "json_schema: Expecting property name"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"$ref": "other.json"}}, "json_schema: "),
        ({"json_schema": {"enum": [*range(9000)]}}, "the limit is 32768"),
        ({"regex": "(a"}, "regex: "),
        ({"regex": "a", "choices": ["a"]}, "choices: cannot be combined with regex"),
        ({"regex": "a", "num_beams": 2}, "num_beams: cannot be combined"),
        ({"regex": "a", "min_tokens": 2}, "min_tokens: cannot be combined"),
        ({"model": "t5", "json_schema": {"type": "object"}}, "json_schema: nothing matches it, or"),
        ({"json_schema": {"uniqueItems": True, "x-guidance": {"lenient": True}}}, "uniqueItems"),
        ({"json_schema": {"oneOf": [{"minimum": 1}, {"maximum": 5}]}}, "Use anyOf"),
        ({"json_schema": {"pattern": "a?" * 2000}}, "4000 characters of patterns"),
        ({"json_schema": nested(20, 100)}, "objects, and the limit is 1024"),
        ({"json_schema": "[" * 30_000}, "json_schema: "),
        ({"regex": "a?" * 16_000}, "the limit is 2048"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, client, options, phrase):
    status, _, message = refusal(client.generate, "a", **{"model": "smol"} | options)
    assert status == "INVALID_ARGUMENT" and phrase in message
    assert "Traceback" not in server.log


def test_the_command_takes_choices(server):
    flags = "--server", server.address, "--model", "tiny", "--choice", "left", "--choice", "right"
    assert octavo("generate", "Turn", *flags).stdout in ("left\n", "right\n")
