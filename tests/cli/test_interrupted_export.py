"""An export that is killed, runs out of disk or has a rival leaves no half bundle."""

import resource
import signal
import subprocess
from contextlib import contextmanager

from octavo.model.manifest import read_manifest
from support.servers import OCTAVO, assert_fails, octavo, wait_until


@contextmanager
def paused_export(checkpoint, target):
    with subprocess.Popen([OCTAVO, "export", checkpoint, "-o", target]) as process:
        try:
            wait_until(lambda: any(target.parent.glob(".*/work/*")))
            process.send_signal(signal.SIGSTOP)
            yield process
        finally:
            process.kill()


def test_a_killed_export_leaves_no_bundle_and_the_next_clears_its_remains(checkpoint, tmp_path):
    with paused_export(checkpoint("llama"), tmp_path / "out"):
        pass
    assert [path.name for path in tmp_path.iterdir()] == [".out.partial"]
    assert octavo("export", checkpoint("llama"), "-o", tmp_path / "out").returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_the_second_of_two_exports_is_refused_and_the_first_finishes(checkpoint, tmp_path):
    with paused_export(checkpoint("llama"), tmp_path / "out") as first:
        assert_fails(octavo("export", checkpoint("t5"), "-o", tmp_path / "out"), "Another export")
        first.send_signal(signal.SIGCONT)
        assert first.wait(120) == 0
    assert read_manifest(tmp_path / "out").family == "llama"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_write_that_fails_leaves_nothing(checkpoint, tmp_path):
    def limit_files():  # fails a write as a full disk does, and needs no privileges
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    process = octavo("export", checkpoint("llama"), "-o", tmp_path / "out", preexec_fn=limit_files)
    assert_fails(process, "out was not written", "File too large")
    assert not any(tmp_path.iterdir())
