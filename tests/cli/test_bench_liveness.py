"""`octavo bench`, against a real server that dies, freezes, or is only slow and overloaded."""

import json
import signal
import subprocess
import sys
import time

import pytest

from support.servers import FaultyServer, wait_until

# The command, with less patience for a silent server.
IMPATIENT = """
from octavo.cli.main import main
from octavo.client._load import liveness
liveness.SILENT_SECONDS = 3
main()
"""


@pytest.fixture
def server(bundle):
    with FaultyServer(bundle("llama"), "--max-queue", 4) as server:
        yield server


@pytest.fixture
def bench(server, tmp_path):
    """Runs the command, and does `meanwhile` to it once some calls have been answered."""

    def run(flags, meanwhile=None):
        report = tmp_path / "report.json"
        command = [sys.executable, "-P", "-c", IMPATIENT, "bench", "--server", server.address]
        command += ["--json", report, "--input-tokens", "8", "--max-tokens", "2", *flags.split()]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                if meanwhile:
                    wait_until(lambda: server.metric("output_tokens_total") > 20)
                    meanwhile(process)
                _, said = process.communicate(timeout=60)
            finally:
                process.kill()
        assert "Traceback" not in said
        return process.returncode, said, json.loads(report.read_text()) if report.exists() else None

    return run


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGKILL, "--concurrency 2 --duration 600"),
        (signal.SIGKILL, "--sweep --target-total 30 --duration 600"),
        (signal.SIGSTOP, "--concurrency 2 --duration 600"),
        # This run ends before the verdict on its last calls.
        (signal.SIGSTOP, "--rate 10 --duration 3 --timeout 0.5"),
    ],
)
def test_it_says_that_the_server_went_away_and_keeps_its_figures(server, bench, number, flags):
    status, said, report = bench(flags, lambda _: server.process.send_signal(number))
    run = report["runs"][-1]
    assert (status, "went away" in said, "highest_rate" in report) == (1, True, False)
    assert ("connections" if number == signal.SIGKILL else "health check") in run["server_lost"]
    assert run["statuses"]["OK"] and run["total"] and not run["met_targets"]
    if "--concurrency" in flags:  # which never fills the queue
        assert "UNAVAILABLE" not in run["statuses"] and not run["refusal"]
        assert run["calls"] - run["statuses"]["OK"] < 100


def test_a_server_that_is_frozen_from_the_start_is_given_up_on(server, bench):
    server.process.send_signal(signal.SIGSTOP)
    status, said, report = bench("")
    assert (status, "went away" in said, report) == (1, True, None)


def test_a_server_that_refuses_and_then_is_silent_for_long_is_not_lost(server, bench):
    server.set_fault(4)
    status, _, report = bench("--concurrency 6 --calls 6 --max-tokens 1")
    (run,) = report["runs"]
    assert (status, run["server_lost"], run["statuses"]) == (0, None, {"OK": 4, "UNAVAILABLE": 2})


@pytest.mark.slow
def test_its_own_pause_is_not_charged_to_the_server(bench):
    def pause(process):
        process.send_signal(signal.SIGSTOP)
        time.sleep(4)
        process.send_signal(signal.SIGCONT)

    status, _, report = bench("--concurrency 2 --duration 6", pause)
    assert (status, report["runs"][0]["server_lost"]) == (0, None)
