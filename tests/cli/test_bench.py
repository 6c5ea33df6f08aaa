"""`octavo bench`, against a real server and against a mock whose delays are known."""

import json
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from octavo.client._load.workload import Workload
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1 import inference_pb2_grpc
from support.servers import OCTAVO, assert_fails, octavo, wait_until


class Mock(inference_pb2_grpc.InferenceServiceServicer):
    """Sends one token after `first`, and two chunks of two. It refuses past `most_open` calls."""

    def __init__(self, first, gap=0.0, most_open=99):
        self.first, self.gap, self.places = first, gap, threading.Semaphore(most_open)
        self.arrivals, self.priorities = [], set()

    def ListModels(self, request, context):
        return pb.ListModelsResponse(models=[pb.Model(name="[red]$mock", tasks=["generate"])])

    def GenerateStream(self, request, context):
        self.arrivals.append(time.monotonic())
        self.priorities.add(request.priority)
        if not self.places.acquire(blocking=False):
            context.set_trailing_metadata([("grpc-retry-pushback-ms", "100")])
            context.abort(grpc.StatusCode.UNAVAILABLE, "full")
        for delay, count, reason in (
            (self.first, 1, 0),
            (2 * self.gap, 2, 0),
            (2 * self.gap, 2, 1),
        ):
            time.sleep(delay)
            chunk = pb.Sequence(token_ids=[1] * count, finish_reason=reason, generated_tokens=5)
            if reason:
                self.places.release()
            yield pb.GenerateStreamResponse(chunk=chunk)


@contextmanager
def serving(mock, tmp_path):
    """Gives the flags that aim a test at the mock."""
    server = grpc.server(ThreadPoolExecutor(64))
    inference_pb2_grpc.add_InferenceServiceServicer_to_server(mock, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    (tmp_path / "prompts.txt").write_text("a\n")
    try:
        yield [tmp_path / "prompts.txt", "--server", f"127.0.0.1:{port}", "--seed", "1"]
    finally:
        server.stop(None)


def bench(tmp_path, *flags):
    process = octavo("bench", *flags, "--json", tmp_path / "report.json")
    assert (tmp_path / "report.json").exists(), process.stderr
    return process, json.loads((tmp_path / "report.json").read_text())


@pytest.mark.parametrize(
    ("model", "method", "flags"),
    [
        ("tiny", "GenerateStream", "--task chat --max-tokens 7 --input-tokens 60-90 --rate 200"),
        ("t5", "Generate", "--max-tokens 4 --num-beams 2 --input-tokens 20"),
        ("t5", "Translate", "--target de --max-tokens 4 --input-tokens 20"),
        ("embed", "Embed", "--batch-size 3 --input-tokens 20"),
        ("bert", "Classify", "--input-tokens 20"),
        ("bert-tag", "Tag", "--input-tokens 20"),
        ("bert-answer", "Answer", "--input-tokens 500"),
    ],
)
def test_its_counts_are_the_servers(server, tmp_path, model, method, flags):
    def counts():
        calls = server.metric("requests_total", model=model, method=method, status="OK")
        tokens = (
            server.metric(f"{side}_tokens_total", model=model) for side in ("input", "output")
        )
        return np.array([calls, *tokens])

    before = counts()
    flags = ["--server", server.address, "--model", model, "--calls", 12, *flags.split()]
    process, report = bench(tmp_path, *flags)
    (run,) = report["runs"]
    assert (process.returncode, run["statuses"]) == (0, {"OK": 12})
    assert (counts() - before).tolist() == [12, run["input_tokens"], run["output_tokens"]]
    if method in ("Generate", "Embed"):
        assert run["input_tokens"] == 12 * 20 * report["workload"]["batch_size"]


def test_it_sends_a_column_of_the_users_file(server, client, tmp_path):
    (tmp_path / "mine.csv").write_text("id;English\n1;Good morning.\n2;It rains, again.\n")
    flags = ["--server", server.address, "--model", "t5", "--calls", 2, "--max-tokens", 2]
    _, report = bench(
        tmp_path, tmp_path / "mine.csv", "--column", "english", "--prefix", "x ", *flags
    )
    sizes = [
        len(client.tokenize(f"x {t}", model="t5")) for t in ("Good morning.", "It rains, again.")
    ]
    assert report["runs"][0]["input_tokens"] == sum(sizes)


def test_it_sends_its_priority(tmp_path):
    with serving(mock := Mock(first=0), tmp_path) as flags:
        bench(tmp_path, *flags, "--calls", 2, "--priority", "low")
    assert mock.priorities == {"low"}


@pytest.mark.parametrize("task", ["embed", "classify", "tag", "answer"])
def test_an_encoders_requests_have_the_priority_too(task):
    request = Workload(task, "m", {}, priority="high").request([("a", "b")])
    assert (request.model, request.priority) == ("m", "high")


@pytest.mark.slow
def test_its_latencies_are_the_mocks_delays(tmp_path):
    with serving(Mock(first=0.4, gap=0.1), tmp_path) as flags:
        process, report = bench(tmp_path, *flags, "--concurrency", 10, "--calls", 20)
    (run,) = report["runs"]
    for name, delay in {"first_token": 0.4, "token_gap": 0.1, "total": 0.8}.items():
        assert run[name]["p50"] == pytest.approx(delay, rel=0.15)
    assert run["calls_per_second"] == pytest.approx(10 / 0.8, rel=0.15)
    assert (run["output_tokens"], run["open_calls"]["p50"], run["warnings"]) == (100, 10, [])
    assert "[red]$mock" in process.stdout


@pytest.mark.slow
def test_arrivals_are_poisson_and_a_missed_target_fails(tmp_path):
    with serving(mock := Mock(first=0.1, most_open=8), tmp_path) as flags:
        process, report = bench(
            tmp_path, *flags, "--rate", 100, "--calls", 200, "--target-total", 9
        )
    (run,), gaps = report["runs"], np.diff(mock.arrivals)
    assert gaps.mean() == pytest.approx(0.01, rel=0.15)
    assert gaps.std() > 0.7 * gaps.mean()
    assert run["good_calls"] == run["statuses"]["OK"] == 200 - run["statuses"]["UNAVAILABLE"]
    assert_fails(process, "targets were missed")


@pytest.mark.slow
def test_a_stalled_generator_is_charged_to_the_calls_and_warned_of(tmp_path):
    with serving(mock := Mock(first=0.01), tmp_path) as flags:
        output = tmp_path / "report.json"
        command = [OCTAVO, "bench", *flags, "--rate", "40", "--duration", "2", "--json", output]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            wait_until(lambda: mock.arrivals)
            process.send_signal(signal.SIGSTOP)
            time.sleep(1)
            process.send_signal(signal.SIGCONT)
            assert "load generator was a bottleneck" in process.stdout.read()
    assert json.loads(output.read_text())["runs"][0]["first_token"]["p90"] > 0.5


@pytest.mark.slow
def test_a_sweep_closes_in_on_the_highest_rate_and_plots_it(tmp_path):
    plot = tmp_path / "sweep.svg"
    with serving(Mock(first=0.05, most_open=5), tmp_path) as flags:
        flags += ["--sweep", "--duration", 0.7, "--target-total", 5, "--target-percent", 90]
        process, report = bench(tmp_path, *flags, "--plot", plot)
    best = report["highest_rate"]
    assert 25 < best < 110  # five places of 50 ms each hold 100 a second at most
    assert min(run["rate"] for run in report["runs"] if not run["met_targets"]) <= 1.1 * best
    assert (process.returncode, f"{best:.2f} calls/s" in process.stdout) == (0, True)
    assert report["suggested_max_queue"] and "--max-wait" in process.stdout
    assert "offered calls/s" in plot.read_text()


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--sweep", "needs a target"),
        ("--json gone/report.json", "folders that exist"),
        ("", "Choose a --model from t5, smol"),
        ("--model embed --target-first-token 1", "only --target-total"),
        ("--model t5 --top-p 7 --calls 3", "No call succeeded"),
    ],
)
def test_a_test_that_cannot_run_says_why(server, flags, phrase):
    assert_fails(octavo("bench", "--server", server.address, *flags.split()), phrase)
