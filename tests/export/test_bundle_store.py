"""The store says why it cannot export, and serves what it has."""

import ctypes
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from octavo.export import EXPORTER_VERSION
from octavo.export.errors import ExportError
from octavo.export.staging import staging_for
from octavo.export.store import BundleStore
from support.servers import FREE_PORTS, Server, assert_fails, octavo, wait_until

_DROP_CAPABILITY, _OVERRIDE_PERMISSIONS = 24, 1


def as_any_user():
    """Permissions then hold for root too. For another user it fails, and is not needed."""
    ctypes.CDLL(None).prctl(_DROP_CAPABILITY, _OVERRIDE_PERMISSIONS, 0, 0, 0)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (folder := tmp_path / "cache").mkdir()
    monkeypatch.setenv("OCTAVO_CACHE_DIR", str(folder))
    return folder


def test_a_read_only_cache_is_named_with_the_remedy(checkpoint, cache):
    cache.chmod(0o555)
    process = octavo("serve", checkpoint("llama"), *FREE_PORTS, preexec_fn=as_any_user)
    assert_fails(process, f"{cache} cannot be written: Permission denied", "OCTAVO_CACHE_DIR")
    process = octavo("export", checkpoint("llama"), "-o", cache / "out", preexec_fn=as_any_user)
    assert_fails(process, f"{cache} cannot be written: Permission denied", "another folder")


@pytest.mark.parametrize("exporter", [EXPORTER_VERSION, 3])
def test_a_read_only_cache_serves_what_an_earlier_release_left(
    checkpoint, cache, monkeypatch, exporter
):
    monkeypatch.setattr("octavo.export.store.EXPORTER_VERSION", exporter)
    made = BundleStore().bundle_of(str(checkpoint("llama")), "cpu", "fp32")
    earlier = made.rename(cache / made.name.removesuffix("-2"))
    assert earlier != made, "a release that is rolled back to would find a format that it lacks"
    for path in (cache, *cache.rglob("*")):
        path.chmod(0o555)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess, "Popen", partial(subprocess.Popen, preexec_fn=as_any_user))
        server = Server(checkpoint("llama"), "--device", "cpu", "--precision", "fp32")
    with server, server.client() as client:
        assert client.generate("a", max_tokens=1).token_ids
        assert "Exporting" not in server.log
        assert ("an earlier release's export" in server.log) == (exporter < EXPORTER_VERSION)


@pytest.mark.parametrize(
    ("number", "message"),
    [
        (signal.SIGKILL, "killed, most likely for lack of memory.*octavo export"),
        (signal.SIGTERM, r"ended by a signal \(Terminated\)"),
    ],
)
def test_a_killed_exporter_is_explained_and_leaves_no_part(checkpoint, cache, number, message):
    store = BundleStore()
    with ThreadPoolExecutor(1) as pool:
        export = pool.submit(store.bundle_of, str(checkpoint("llama")), "cpu", "int8")
        wait_until(lambda: any(cache.glob(".*/work")))
        store._export.send_signal(number)
        with pytest.raises(ExportError, match=message):
            export.result()
    assert not list(cache.glob("*/"))


def test_an_export_that_runs_out_of_memory_says_so(tmp_path):
    with pytest.raises(ExportError, match="out of memory"), staging_for(tmp_path / "out"):
        bytearray(2**60)
