"""How `octavo batch` holds when it is stopped, and when its server is slow, full or away."""

import subprocess
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from octavo.cli.errors import CommandError
from octavo.client._files import batch
from octavo.client._files.batch_input import open_input
from support.batch_jobs import Job, Shouter, serving
from support.checkpoints import T5_SMALL
from support.servers import OCTAVO, Server, assert_fails, octavo, wait_until


def numbered(count):
    return [{"id": number, "text": f"a{number}"} for number in range(count)]


def assert_whole(results, count):
    found = [(each["line"], each["id"], each["text"]) for each in results]
    assert found == [(number + 1, number, f"A{number}") for number in range(count)]


@pytest.fixture
def mock():
    return Shouter()


@pytest.fixture
def job(mock, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "PAUSE_SECONDS", 0.02)
    with serving(mock) as address:
        yield Job(tmp_path, address).write(numbered(20))


def test_the_priority_is_low_unless_it_is_given(job, mock):
    job.write(['"a"', {"text": "b", "priority": "high"}]).run()
    assert mock.priorities == {"low", "high"}


def test_a_score_has_its_prompt_and_target(job):
    (result,) = job.write([{"prompt": "abc", "target": "d"}]).run("--task", "score")
    assert (result["logprob"], result["token_ids"], result["token_logprobs"]) == (
        -3,
        [3, 1],
        [-1, -2],
    )


def test_a_job_resumes_from_any_byte_of_its_output(job, mock):
    job.write([*numbered(2), "", "broken", *numbered(2)]).run()
    whole = job.output.read_bytes()
    ends = [place + 1 for place, byte in enumerate(whole) if byte == ord("\n")]
    for size in {0, 1, 30, *(end + step for end in ends for step in (-1, 0, 3, 20))}:
        job.output.write_bytes(whole[:size])
        mock.prompts.clear()
        job.run()
        assert (job.output.read_bytes(), job.status) == (whole, 3)
        assert len(mock.prompts) == whole[size:].count(b'"text"') or size not in ends


def test_a_killed_job_resumes_and_no_second_one_runs_beside_it(job, mock):
    go_on = threading.Event()
    mock.on_call = lambda text: text == "a12" and not go_on.wait(60)
    with subprocess.Popen([OCTAVO, *job.arguments()]) as first:
        try:
            wait_until(lambda: job.output.exists() and job.output.read_text().count("\n") == 12)
            with pytest.raises(CommandError, match="Another job is writing"):
                job.run()
        finally:
            first.kill()
            go_on.set()
    wait_until(lambda: len(mock.prompts) == 20)
    mock.prompts.clear()
    assert_whole(job.run("--priority", "high", "--concurrency", 2), 20)
    assert sorted(mock.prompts) == [f"a{number}" for number in range(12, 20)]


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda job, mock: job.write(numbered(21)), "the input has changed"),
        (lambda job, mock: ["--max-tokens", 5], "other flags: it had max_tokens 4"),
        (lambda job, mock: setattr(mock, "digest", "second"), "another model"),
        (lambda job, mock: job.output.write_text('{"line":1,"text":"Mine"}\n'), "no longer"),
        (lambda job, mock: next(job.output.parent.glob(".*")).unlink(), "is not known as"),
        (lambda job, mock: job.output.write_text(job.output.read_text() + "Mine"), "its line 21"),
        (
            lambda job, mock: job.output.write_text(job.output.read_text().replace(":7,", ":8,")),
            "changed, at its line 7",
        ),
        (lambda job, mock: setattr(job, "output", job.input), "is the input"),
    ],
)
def test_an_output_that_is_not_this_jobs_is_left_as_it_is(job, mock, change, phrase):
    job.run("--max-tokens", 4)
    flags = given if isinstance(given := change(job, mock), list) else ["--max-tokens", 4]
    before = job.output.read_bytes()
    with pytest.raises(CommandError, match=phrase):
        job.run(*flags)
    assert job.output.read_bytes() == before


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        (lambda job, mock: setattr(mock, "digest", "second"), "another model"),
        (lambda job, mock: job.write(numbered(30)) and None, "was changed while the job ran"),
        (lambda job, mock: "INVALID_KEY", "UNAUTHENTICATED"),
        (lambda job, mock: "UNKNOWN_MODEL", "another model"),
        (lambda job, mock: "OVERLOADED", "UNAVAILABLE"),
        (lambda job, mock: "DEADLINE_PASSED", "Line 6 had no answer"),
    ],
)
def test_a_fault_that_is_not_a_lines_stops_the_job_and_writes_no_error(job, mock, fault, phrase):
    mock.on_call = lambda text: text == "a5" and fault(job, mock)
    with pytest.raises(CommandError, match=phrase):
        job.run("--concurrency", 1, "--wait", 0.1)
    assert_whole(job.results()[:5], 5)
    assert not any("error" in each for each in job.results())


def test_a_failed_step_is_tried_again_before_its_line_is_blamed(job, mock):
    def fail(text):
        return (text == "a3" or mock.prompts.count(text) == 1) and "STEP_FAILED"

    mock.on_call = fail
    assert [each["id"] for each in job.run() if "error" in each] == [3]


def test_a_full_server_is_waited_for_and_not_flooded(job, mock):
    places = threading.Semaphore(3)

    def admit(text):
        if not places.acquire(blocking=False):
            return "QUEUE_FULL"
        time.sleep(0.005)
        return places.release()

    mock.on_call = admit
    assert_whole(job.write(numbered(200)).run("--concurrency", 30), 200)
    assert 200 < len(mock.prompts) < 400


def test_a_server_that_restarts_is_waited_for(mock, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "PAUSE_SECONDS", 0.02)
    stopped = threading.Event()
    mock.on_call = lambda text: text == "a9" and not stopped.wait(60)
    with ThreadPoolExecutor() as pool:
        with serving(mock) as address:
            running = pool.submit(Job(tmp_path, address).write(numbered(20)).run, "--wait", 60)
            wait_until(lambda: len(mock.prompts) == 20)
        stopped.set()
        time.sleep(0.1)
        with serving(mock, address):
            assert_whole(running.result(), 20)
    assert mock.prompts.count("a9") == 2


def test_only_so_much_waits_behind_a_slow_line(job, mock, monkeypatch):
    monkeypatch.setattr(batch, "_WINDOW_BYTES", 50 * batch._BYTES_AN_ENTRY)
    meanwhile = []

    def hold(text):
        if text == "a1":
            wait_until(lambda: len(mock.prompts) > 40)
            time.sleep(0.2)
            meanwhile.append(len(mock.prompts))

    mock.on_call = hold
    assert_whole(job.write(numbered(200)).run("--concurrency", 4), 200)
    assert meanwhile[0] <= 51


def test_a_huge_line_is_passed_over_without_being_held(job):
    with job.input.open("w") as file:
        file.writelines(['"a"\n"', *["x" * 2**20] * 64, '"\n"b"\n'])
    tracemalloc.start()
    try:
        with job.input.open("rb") as file, open_input(file, "in") as source:
            assert source.count == 3 and tracemalloc.get_traced_memory()[1] < 24 * 2**20
    finally:
        tracemalloc.stop()
    first, huge, last = job.run()
    assert (first["text"], last["text"]) == ("A", "B") and "longer than" in huge["error"]["message"]


@pytest.mark.slow
def test_a_job_outlasts_a_real_servers_small_queue_and_its_restart(bundle, client, tmp_path):
    texts = [f"The bus left at {number}." for number in range(120)]
    (keys := tmp_path / "keys").write_text("jobs a-key-that-is-long-enough\n")
    settings = bundle(T5_SMALL, "auto"), "--max-queue", 4, "--api-keys-file", keys
    with Server(*settings) as first:
        job = Job(tmp_path, first.address).write({"text": text} for text in texts)
        assert_fails(octavo(*job.arguments("--api-key", "wrong")), "UNAUTHENTICATED")
        flags = "--target", "de", "--api-key", "a-key-that-is-long-enough"
        running = subprocess.Popen([OCTAVO, *job.arguments(*flags)])
        wait_until(lambda: job.output.exists() and job.output.stat().st_size)
    try:
        with Server(*settings, "--grpc-port", first.address.rpartition(":")[2]) as second:
            assert running.wait(120) == 0 and second.metric("requests_total", status="OK")
    finally:
        running.kill()
    expected = client.translate("\n".join(texts), target="de", model="t5").text
    assert [each["text"] for each in job.results()] == expected.split("\n")
