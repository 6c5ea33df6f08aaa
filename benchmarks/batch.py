"""Kills `octavo batch` twice in a long job, and compares its rate with `octavo bench`'s."""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.load.figures import heading, show
from benchmarks.load.inputs import Inputs
from benchmarks.processes import OCTAVO, Process, Server
from benchmarks.workloads import T5

_KILLS_AT = 1 / 3, 2 / 3  # of the lines
_CONCURRENCY = "256"  # the command's default
_POLL_SECONDS = 0.05


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


class _Job(Process):
    def __init__(self, command: list[str]) -> None:
        self._process = subprocess.Popen(command, text=True)
        self.kill = self._process.kill

    @property
    def status(self) -> int | None:
        return self._process.poll()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batch", description=__doc__)
    add = parser.add_argument
    add("--source", required=True, type=Path, help="English, a sentence a line")
    add("--lines", type=int, default=20_000, help="in the job (default: 20000)")
    add("--words", type=int, default=8, help="leave out sentences of more (default: 8)")
    add("--model", default=T5, help=f"a model or a bundle (default: {T5})")
    arguments = parser.parse_args()
    if not arguments.source.is_file():
        parser.error(f"--source {arguments.source} is not a file")
    with tempfile.TemporaryDirectory() as name:
        source, output = Path(name, "in.jsonl"), Path(name, "out.jsonl")
        _write_input(arguments.source, count := arguments.lines, arguments.words, source)
        # Each has a new server, whose cache has seen none of the lines.
        with Server(arguments.model) as server:
            reference = _bench(server, source, count)
        with Server(arguments.model) as server:
            command = [*OCTAVO, "batch", str(source), "-o", str(output), "--target", "de"]
            command += ["--server", server.address]
            runs = [_run(command, output, round(share * count)) for share in _KILLS_AT]
            runs.append(_run(command, output, None))
        with output.open(encoding="utf-8") as file:
            found = [(each["line"], each["id"], "text" in each) for each in map(json.loads, file)]

    heading(f"{count:,} lines of up to {arguments.words} words, with two kills")
    is_whole = found == [(number + 1, number, True) for number in range(count)]
    show("written", f"{len(found):,} lines", "each once, in order", is_whole)
    show("peak memory of each run", ", ".join(f"{run.peak_megabytes:.0f} MB" for run in runs))
    show(
        "the command's CPU", f"{1000 * sum(run.cpu_seconds for run in runs) / count:.2f} ms a line"
    )
    show("octavo bench", f"{reference:.1f} lines/s")
    rate = count / sum(run.seconds for run in runs)
    show("octavo batch, with its three starts and the work that it lost", f"{rate:.1f} lines/s")
    show("ratio", f"{rate / reference:.2f}", "at least 0.90", rate >= 0.9 * reference)
    if not is_whole:
        raise SystemExit(1)


def _write_input(source: Path, count: int, words: int, path: Path) -> None:
    short = path.with_name(f"the short lines of {source.name}")
    lines = source.read_text(encoding="utf-8-sig").splitlines()
    short.write_text("\n".join(x for x in lines if len(x.split()) <= words), encoding="utf-8")
    texts = Inputs(short).document(count).text.split("\n\n")
    assert len({*texts}) == count
    path.write_text("".join(json.dumps({"id": n, "text": x}) + "\n" for n, x in enumerate(texts)))


def _bench(server: Server, source: Path, count: int) -> float:
    report = source.with_name("bench.json")
    command = [*OCTAVO, "bench", str(source), "--target", "de", "--server", server.address]
    command += ["--calls", str(count), "--concurrency", _CONCURRENCY, "--json", str(report)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (run,) = json.loads(report.read_text())["runs"]
    if run["statuses"] != {"OK": count}:
        raise SystemExit(f"The calls of octavo bench ended in {run['statuses']}")
    return float(run["calls_per_second"])


def _run(command: list[str], output: Path, kill_at: int | None) -> Run:
    """With `kill_at`, it gets SIGKILL once the output has so many lines."""
    output.touch()
    start, cpu, written, peak = time.perf_counter(), _cpu_of_children(), 0, 0.0
    with _Job(command) as job, output.open("rb") as file:
        while job.status is None:
            with suppress(IndexError):  # it has just ended, and has no memory left
                peak = job.peak_megabytes()
            written += file.read().count(b"\n")
            if kill_at is not None and written >= kill_at:
                job.kill()
            time.sleep(_POLL_SECONDS)
    if job.status != (0 if kill_at is None else -signal.SIGKILL):
        raise SystemExit(
            f"The job ended with {job.status}. If it was too quick, give more --lines."
        )
    return Run(time.perf_counter() - start, _cpu_of_children() - cpu, peak)


def _cpu_of_children() -> float:
    """Of those that have ended."""
    times = os.times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    main()
