"""Runs parts, each in a process of its own, so that a crash or a hang costs only that part."""

import faulthandler
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from gpu_check.report import write_json

_POLL_SECONDS = 0.05
_OUTPUT_BYTES = 4000
_STACK_FRAMES = 20


@dataclass(frozen=True)
class Part:
    name: str
    work: Callable[["Results"], None]
    seconds: float  # its time limit
    needs: tuple[str, ...] = ()  # parts that must pass first, and that come before it
    gib: float = 0  # of the GPU's memory, which is set aside for it
    alone: bool = False  # it times something, or takes all the memory
    skipped: str = ""  # why it cannot run


class Results:
    """A part's records, on disk as they come. Those that judge something have `passed`."""

    def __init__(self, path):
        self._path, self.records = path, {}

    def save(self, name, record):
        """Adds to the record of that name."""
        self.records.setdefault(name, {}).update(record)
        write_json(self._path, self.records)

    def attempt(self, name, check, *arguments):
        """Saves what `check` returns, or how it failed."""
        started = time.monotonic()
        try:
            record = check(*arguments)
        except Exception:
            record = {"passed": False, "error": traceback.format_exc(-5)}
        seconds = self.records.get(name, {}).get("seconds", 0) + time.monotonic() - started
        self.save(name, record | {"seconds": seconds})
        return record

    def skip(self, why):
        """Ends a part that finds it cannot run here."""
        self.save("skipped", {"why": why})
        os._exit(0)


def run_parts(parts, folder, context, on_change, jobs=1, gib=0):
    """Gives `on_change` every part's entry whenever one changes, and returns them at the end."""
    entries = {part.name: {"status": "not run"} for part in parts}
    waiting, running, reported = list(parts), [], None

    def has_room(part):
        others = [each.part for each in running]
        if part.alone:
            return not others and all(each.alone for each in waiting)
        fits = len(others) < jobs and sum(each.gib for each in (part, *others)) <= gib
        return not others or (fits and not others[0].alone)

    try:
        while waiting or running:
            for each in list(running):
                entries[each.part.name] = entry = each.poll()
                if entry["status"] != "running":
                    running.remove(each)
            for part in list(waiting):
                needed = {name: entries[name]["status"] for name in part.needs}
                if part.skipped:
                    entries[part.name] = {"status": "skipped", "cause": part.skipped}
                elif lost := [name for name in needed if needed[name] == "failed"]:
                    entries[part.name] = {"status": "failed", "cause": f"it needs {lost[0]}"}
                elif set(needed.values()) <= {"passed"} and has_room(part):
                    running.append(_Running(part, folder, context))
                    entries[part.name] = running[-1].entry("running")
                else:
                    continue
                waiting.remove(part)
            if entries != reported:
                on_change(reported := dict(entries))
            time.sleep(_POLL_SECONDS)
    finally:
        for each in running:
            entries[each.part.name] = each.end("the check was stopped")
        on_change(entries)
    return entries


class _Running:
    def __init__(self, part, folder, context):
        self.part, self._started = part, time.monotonic()
        files = [folder / f"{part.name}.{kind}" for kind in ("log", "stack", "json")]
        self._log, self._stack, self._results = files
        for file in files:
            file.write_text("{}" if file is self._results else "")
        self._process = context.Process(target=_enter, args=(part, *files, os.getpid()))
        self._process.start()

    def entry(self, status):
        results = json.loads(self._results.read_text())
        return {"status": status, "pid": self._process.pid, "results": results}

    def poll(self):
        if (code := self._process.exitcode) is None:
            is_late = time.monotonic() - self._started > self.part.seconds
            if not is_late:
                return self.entry("running")
            os.kill(self._process.pid, signal.SIGUSR1)  # it writes down where it is
            time.sleep(0.2)
            entry = self.end(f"it passed its limit of {self.part.seconds:g} s")
            return entry | {"stack": self._stack.read_text().splitlines()[1:_STACK_FRAMES]}
        if code < 0:
            return self.end(f"it was killed by {signal.Signals(-code).name}")
        return self.end(f"it exited with status {code}" if code else "")

    def end(self, cause):
        self._process.kill()
        _end_descendants(self._process.pid)
        self._process.join(10)
        entry = self.entry("passed") | {"seconds": time.monotonic() - self._started}
        if skipped := entry["results"].get("skipped"):
            return entry | {"status": "skipped", "cause": skipped["why"]}
        verdicts = {name: r["passed"] for name, r in entry["results"].items() if "passed" in r}
        failed = [name for name, passed in verdicts.items() if not passed]
        cause = cause or "; ".join(failed) or ("" if verdicts else "it checked nothing")
        if cause:
            output = self._log.read_bytes()[-_OUTPUT_BYTES:].decode(errors="replace")
            entry |= {"status": "failed", "cause": cause, "output": output}
        return entry


def _enter(part, log, stack, results, runner):
    os.setsid()  # whatever it starts can then be found, even once it is dead itself
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="replace")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, stack.open("w"), all_threads=False)
    threading.Thread(target=_die_with, args=(runner,), daemon=True).start()
    try:
        part.work(Results(results))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # tearing CUDA down in order takes time, and can hang after a fault


def _die_with(runner):
    while os.getppid() == runner:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def _end_descendants(leader):
    """Waits for them too, since the next part may count on their GPU memory."""
    deadline, found = time.monotonic() + 10, True
    while found and time.monotonic() < deadline:
        found = False
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if os.getsid(pid) == leader and psutil.Process(pid).status() != "zombie":
                    os.kill(pid, signal.SIGKILL)
                    found = True
        time.sleep(0.01 * found)
