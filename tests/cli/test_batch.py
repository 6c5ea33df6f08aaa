"""What `octavo batch` makes of lines and files, on a real server."""

import gzip
import inspect
import json
import os
import pty
import socket
import subprocess
from contextlib import suppress
from dataclasses import asdict

import pytest

from octavo.cli import batch
from octavo.cli.errors import CommandError
from octavo.client import Client
from octavo.client._files.batch_tasks import TASKS
from support.batch_jobs import Job
from support.servers import OCTAVO, assert_fails, octavo

HELLO = [{"role": "user", "content": "Hello"}]
TOKENIZE = "--model", "tiny", "--task", "tokenize"


@pytest.fixture
def job(server, tmp_path):
    return Job(tmp_path, server.address)


def test_each_task_gives_what_the_client_does(job, client):
    def listed(records):
        return [*map(asdict, records)]

    prompt, short = "translate English to German: Good morning.", {"max_tokens": 4}
    chat = client.generate(messages=HELLO, model="smol", **short)
    beams = client.generate(prompt, model="t5", num_beams=2, num_return_sequences=2)
    answer = client.answer("Who?", context="Ada did.", model="bert-answer")
    cases = [
        ({"model": "t5", "prompt": prompt}, {"text": "Guten Morgen.", "finish_reason": "stop"}),
        (
            {"model": "t5", "prompt": prompt, "num_beams": 2, "num_return_sequences": 2},
            {"text": beams.text, "score": beams.score},
        ),
        ({"model": "smol", "messages": HELLO, **short}, {"text": chat.text, "output_tokens": 4}),
        ({"model": "smol", "task": "chat", "text": "Hello", **short}, {"text": chat.text}),
        (
            {"model": "t5", "text": "The door", "target": "de"},
            {"text": "Die Tür", "task": "translate", "source": "en", "finish_reason": "stop"},
        ),
        (
            {"model": "t5", "task": "score", "prompt": prompt, "target": "Hallo."},
            {"logprob": client.score(prompt, target="Hallo.", model="t5").logprob},
        ),
        (
            {"model": "embed", "text": "Rain", "dimensions": 8},
            {"embedding": client.embed(["Rain"], model="embed", dimensions=8)[0].tolist()},
        ),
        (
            {"model": "bert", "text": "a", "text_pair": "b"},
            {"labels": listed(client.classify([("a", "b")], model="bert")[0])},
        ),
        (
            {"model": "nli", "text": "a", "labels": ["x", "y"]},
            {"labels": listed(client.classify(["a"], labels=["x", "y"], model="nli")[0])},
        ),
        (
            {"model": "roberta", "query": "a", "documents": ["b", "c"]},
            {"results": listed(client.rerank("a", ["b", "c"], model="roberta"))},
        ),
        (
            {"model": "bert-tag", "text": "Ada went"},
            {"spans": listed(client.tag(["Ada went"], model="bert-tag")[0])},
        ),
        (
            {"model": "bert-answer", "question": "Who?", "context": "Ada did."},
            {"text": answer.text, "start": answer.start, "score": answer.score},
        ),
        (
            {"model": "masked", "task": "fill_mask", "text": "a [MASK]", "top_k": 2},
            {"fills": listed(client.fill_mask("a [MASK]", top_k=2, model="masked"))},
        ),
        (
            {"model": "tiny", "task": "tokenize", "messages": HELLO},
            {"token_ids": client.tokenize(messages=HELLO, model="tiny")},
        ),
    ]
    results = job.write({"id": n, **line} for n, (line, _) in enumerate(cases)).run()
    assert job.status == 0
    for number, ((_, expected), result) in enumerate(zip(cases, results, strict=True)):
        expected |= {"line": number + 1, "id": number}
        assert {name: result.get(name) for name in expected} == expected
    assert [each["text"] for each in results[1]["sequences"]] == [x.text for x in beams.sequences]


def test_a_line_may_have_any_argument_of_the_clients_method():
    assert tuple(TASKS) == batch.TASKS
    elsewhere = {"self", "model", "priority", "timeout", "options", "part"}
    as_the_input = {"texts", "inputs", "messages"}
    for name, task in TASKS.items():
        method = getattr(Client, "generate" if name == "chat" else name)
        arguments = inspect.signature(method).parameters.keys() - elsewhere - as_the_input
        assert arguments <= {*task.inputs, *task.options}, name


def test_flags_are_defaults_and_warnings_stay_with_their_line(job):
    lines = ['"The door"', {"text": "The door", "target": "fr", "max_tokens": 9}, '"Oil 日"']
    cut, whole, warned = job.write(lines).run("--model", "t5", "--target", "de", "--max-tokens", 2)
    assert (cut["text"], cut["finish_reason"], whole["text"]) == ("Die Tür", "length", "La porte")
    assert warned["warnings"] and "warnings" not in whole


def test_a_flag_of_a_models_other_task_chooses_that_task(job):
    (result,) = job.write(['"A [MASK]."']).run("--model", "masked", "--top-k", 2)
    assert (result["task"], len(result["fills"])) == ("fill_mask", 2)


def test_a_bad_line_gets_an_error_in_its_place(job, capsys):
    faults = {
        '{"text": "a"': "column 13",
        "[1, 2]": "a JSON object or a string",
        '{"text": "a", "text": "b"}': "gives 'text' twice",
        '{"text": "a", "Text": "b"}': "gives 'text' twice",
        '{"text": "a", "prompt": "b"}': "a second prompt",
        '{"text": "a", "max_token": 1}': "Did you mean max_tokens?",
        '{"text": "a", "max_tokens": true}': "max_tokens: must be a number",
        '{"text": "a", "max_tokens": 0}': "max_tokens: must be at least 1",
        '{"text": "a", "choices": "yes"}': "choices: ",
        '{"text": "a", "logprobs": 0}': "logprobs: must be true or false",
        '{"url": "/v1/completions", "body": {"prompt": "a"}}': "OpenAI's batch format",
        '{"text": ["a", "b"]}': "must be one text",
        '{"text": "a", "id": NaN}': "id: cannot be written back",
        '{"text": "\\ud800"}': "surrogate",
        '{"text": null}': "prompt: is missing",
        '{"messages": [{"role": "user"}]}': "content",
        '{"text": "a", "model": "gone"}': "'gone' is unknown",
        '{"text": "a", "task": "embed"}': "tiny has no task 'embed'",
        '{"text": "a", "model": "t5", "target": null}': "target: must be named",
        "[" * 100_000: "nested too deeply",
        json.dumps({"text": "word " * 2000, "custom_id": "long"}): "tokens",
    }
    good = '{"text": "a"}'
    first, *failed, last = job.write([good, *faults, good]).run(
        "--model", "tiny", "--max-tokens", 1
    )
    assert first["finish_reason"] and last["finish_reason"] and job.status == 3
    for result, phrase in zip(failed, faults.values(), strict=True):
        assert phrase in result["error"]["message"]
    assert (failed[-1]["custom_id"], failed[-1]["error"]["reason"]) == ("long", "INPUT_TOO_LONG")
    assert f"2 done, {len(faults)} failed. The first is line 2: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("", "model: must be named"),
        ("--model gone", "'gone' is unknown"),
        ("--model t5 --task embed", "t5 has no task 'embed'"),
        ("--model t5 --target xx", "lacks 'xx'"),
        ("--model t5 --task translate", "target: must be named"),
        ("--model t5 --top-p 7", "top_p: must be from 0 to 1"),
        ("--model t5 --seed -1", "seed"),
        ("--model embed --max-tokens 7", "max_tokens does not apply to embed"),
    ],
)
def test_a_fault_of_every_line_stops_the_job_with_nothing_written(job, flags, phrase):
    with pytest.raises(CommandError, match=phrase):
        job.write(["broken", *['"Hello"'] * 5]).run(*flags.split())
    assert not job.results()


def test_no_server_stops_the_job_at_once(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        job = Job(tmp_path, f"127.0.0.1:{unheard.getsockname()[1]}").write(['"a"'])
        assert_fails(octavo(*job.arguments()), "No server answers")
    assert not job.output.exists()


FIRST, SECOND = '{"id": 1, "text": "é\u2028a"}', '{"id": 2, "text": "b"}'


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        (f"\ufeff{FIRST}\r\n{SECOND}\r\n", [1, 2]),
        (f"{FIRST}\r{SECOND}", [1, 2]),
        (f"\n{FIRST}\n \t\n\ufeff{SECOND}\n\n", [2, 4]),
        ('{"ID": 1, " Text": "é\\u2028a"}\n{"Id": 2, "INPUT": "b", "Model": null}', [1, 2]),
    ],
)
def test_a_file_as_people_save_it(job, client, content, numbers):
    job.input.write_bytes(content.encode())
    expected = [client.tokenize(text, model="tiny") for text in ("é\u2028a", "b")]
    assert [(each["line"], each["id"], each["token_ids"]) for each in job.run(*TOKENIZE)] == [
        *zip(numbers, (1, 2), expected, strict=True)
    ]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (f"{FIRST}\n{SECOND}\n".encode("utf-16"), "UTF-16"),
        (f"{FIRST}\n{SECOND}".encode("utf-16-be"), "UTF-16"),
        (f"[{FIRST}, {SECOND}]".encode(), "a JSON array"),
        (f"[{FIRST},\n{SECOND}]".encode(), "a JSON array"),
        (b'[\n"a",\n"b"\n]', "a JSON array"),
        (b'{\n"text": "a"\n}', "objects of several lines"),
        (gzip.compress(FIRST.encode(), mtime=0), "compressed"),
    ],
)
def test_a_file_of_another_kind_is_refused_by_its_cause(job, content, phrase):
    job.input.write_bytes(content)
    with pytest.raises(CommandError, match=phrase):
        job.run(*TOKENIZE)
    assert not job.output.exists()


def test_a_line_in_another_encoding_is_not_guessed_at(job):
    job.input.write_bytes('"a"\n"é"\n'.encode("cp1252"))
    good, bad = job.run(*TOKENIZE)
    assert good["token_ids"] and "not UTF-8" in bad["error"]["message"]


def test_it_works_in_a_pipe_and_no_text_ends_a_line_or_drives_a_terminal(server):
    line = json.dumps({"id": "a\u2028\x85\x9b\x1b", "text": "a"})
    process = octavo("batch", "-", "--server", server.address, *TOKENIZE, input=line)
    assert process.stdout.isascii() and json.loads(process.stdout)["id"] == "a\u2028\x85\x9b\x1b"
    assert (process.returncode, process.stderr) == (0, "1 line: 1 done, 0 failed.\n")


def test_a_terminal_gets_a_progress_bar(job):
    ours, theirs = pty.openpty()
    command = OCTAVO, *job.write(['"a"'] * 3).arguments(*TOKENIZE)
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:  # as the job closes it
            while data := terminal.read(4096):
                shown += data
    assert b"100%" in shown and b"3/3" in shown
