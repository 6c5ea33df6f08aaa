"""The GPU check itself: it always reports, and it finds the faults that are planted for it."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import psutil
import pytest

from gpu_check import parity, selection
from gpu_check.emulated import WatchedStandIn
from gpu_check.reference import Reference
from gpu_check.runner import Part, Results, run_parts
from octavo.engine.step import RowSettings
from support.programs import ROOT
from support.servers import wait_until


def passes(results):
    results.save("all", {"passed": True})


def ends_badly(how, results):
    server = subprocess.Popen(["sleep", "60"], process_group=0)
    results.save("so far", {"server": server.pid, "passed": True})
    print("its last words")
    how()


def run(tmp_path, *parts, **limits):
    seen = []
    entries = run_parts(parts, tmp_path, multiprocessing.get_context("fork"), seen.append, **limits)
    return entries, seen


def has_ended(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie"


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (partial(signal.raise_signal, signal.SIGKILL), "it was killed by SIGKILL"),
        (partial(time.sleep, 60), "it passed its limit of 2 s"),
        (partial(int, "one"), "it exited with status 1"),
    ],
)
def test_a_part_that_ends_badly_costs_only_itself(tmp_path, how, cause):
    entries, seen = run(
        tmp_path,
        Part("bad", partial(ends_badly, how), 2),
        Part("its user", passes, 30, needs=("bad",)),
        Part("good", passes, 30),
    )
    assert [entry["status"] for entry in entries.values()] == ["failed", "failed", "passed"]
    assert entries["bad"]["cause"] == cause
    assert "its last words" in entries["bad"]["output"]
    assert has_ended(entries["bad"]["results"]["so far"]["server"])
    if "limit" in cause:
        assert "ends_badly" in entries["bad"]["stack"][0]
        assert any(s["bad"]["status"] == "running" and s["bad"]["results"] for s in seen)


def test_a_part_that_checks_nothing_does_not_pass(tmp_path):
    entries, _ = run(tmp_path, Part("empty", id, 30), Part("absent", id, 30, skipped="no model"))
    assert [entry["status"] for entry in entries.values()] == ["failed", "skipped"]


def test_parts_share_the_memory_and_a_timed_one_runs_alone_at_the_end(tmp_path):
    parts = [Part("timed", passes, 30, alone=True), *(Part(n, passes, 30, gib=4) for n in "abc")]
    _, seen = run(tmp_path, *parts, jobs=4, gib=8)
    running = [[name for name in each if each[name]["status"] == "running"] for each in seen]
    assert running[0] == ["a", "b"]
    assert max(map(len, running)) == 2
    assert ["timed"] in running and all(each == ["timed"] for each in running if "timed" in each)


@pytest.mark.slow
def test_a_planted_fault_fails_parity_and_is_named(bundle, checkpoint, tmp_path):
    folder = bundle("llama", "fp16")
    nodes = ir.load(folder / "decoder.fused.onnx").graph
    planted = [node for node in nodes if node.op_type in ("MatMul", "Gemm")][3]

    class Faulty(WatchedStandIn):
        def model(self, graph):
            model = super().model(graph)
            if graph.name == "decoder.fused.onnx":
                node = model.graph.node(planted.name)
                model.graph.insert_before(node, negated := ir.node("Neg", [node.inputs[0]]))
                node.replace_input_with(0, negated.outputs[0])
            return model

    setup = SimpleNamespace(tiny=True, new_gpu=partial(Faulty, True))
    results = Results(tmp_path / "results.json")
    reference = Reference.load(checkpoint("llama"), "fp16", "cpu")
    parity.check_bundles(setup, [(folder, reference)], results)
    found = results.records.pop("first difference")
    assert {name: record["passed"] for name, record in results.records.items()} == {
        "fp16: the fused graphs with replay": False,
        "fp16: the fused graphs without replay": False,
        "fp16: the standard graphs": True,
    }
    assert (found["graph"], found["node"]) == ("decoder.fused.onnx", planted.name)
    assert found["operator"] == planted.op_type
    assert found["relative_error"] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "right", "wrong"),
    [
        (RowSettings(), 1, 3),
        (RowSettings(temperature=1.0, uniform=0.05), 0, 1),
        (RowSettings(temperature=1.0, top_k=2, uniform=0.0), 1, 0),
        (RowSettings(temperature=1.0, top_p=0.6, uniform=0.6), 3, 2),
    ],
)
def test_a_wrong_choice_is_found(settings, right, wrong):
    scores = np.log([0.1, 0.4, 0.2, 0.3])

    def fault(token):
        tokens = np.array([token, 1, 3])
        return selection.find_fault(settings, scores, scores, tokens, *[scores[tokens]] * 2)

    assert not fault(right)
    assert fault(wrong)


@pytest.mark.slow
def test_the_command_reports_every_part_though_one_is_killed(tmp_path):
    output = tmp_path / "report.json"
    names = "parity:t5", "parity:bert", "speech:whisper", "reload", "t5-small"
    command = [sys.executable, "-m", "gpu_check", "--emulated", "--output", output, *names]
    env = os.environ | {"PYTHONPATH": f"{ROOT / 'tests'}:{os.environ.get('PYTHONPATH', '')}"}

    def parts():
        return json.loads(output.read_text())["parts"] if output.exists() else {}

    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        os.kill(wait_until(lambda: parts().get("parity:t5", {}).get("pid"), 120), signal.SIGKILL)
        table, _ = process.communicate(timeout=240)
    statuses = {name: entry["status"] for name, entry in parts().items()}
    assert statuses == dict(zip(names, ("failed", *["passed"] * 3, "skipped"), strict=True))
    assert "parity:t5: it was killed by SIGKILL" in table
    assert process.returncode == 1
