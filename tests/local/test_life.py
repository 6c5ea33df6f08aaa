"""A LocalClient from its start to its end, and what it leaves of the application."""

import gc
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from textwrap import dedent

import psutil
import pytest

from octavo.local import LoadError, LocalClient
from support.checkpoints import SMOL, T5_SMALL
from support.servers import refusal, wait_until

LONG = "generate_batch([[2, 7]] * 30000, max_tokens=60, ignore_eos=True)"


def subprocesses(before=()):
    return set(psutil.Process().children(recursive=True)) - set(before)


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@contextmanager
def script(folder, code, *arguments, **env):
    """With no `if __name__` guard, and in a process group of its own, as a terminal runs it."""
    (path := folder / "job.py").write_text("import sys\n" + dedent(code))
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-u", "-X", "dev", path, *arguments]
    how = {"text": True, "process_group": 0, "env": os.environ | env}
    with subprocess.Popen(command, **pipes, **how) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_script_is_left_as_it_was_and_exits_without_closing(checkpoint, tmp_path):
    code = """
        import gc, logging, os, signal, threading, warnings

        def state():
            root, handlers = logging.getLogger(), [*map(signal.getsignal, signal.valid_signals())]
            log = root.level, [*root.handlers], logging.logThreads, warnings.showwarning
            return log, handlers, gc.get_threshold(), gc.get_freeze_count(), dict(os.environ)

        before = state()
        from octavo.local import LocalClient

        client = LocalClient(sys.argv[1], precision="fp32")  # which exports it
        stream = client.stream([2, 7], max_tokens=3)
        assert next(stream).token_ids
        assert state() == before and "onnxruntime" not in sys.modules
        print(client.list_models()[0].name)
        input()
    """
    folder = checkpoint("llama")
    with script(tmp_path, code, folder, OCTAVO_CACHE_DIR=str(tmp_path)) as process:
        assert process.stdout.readline() == f"{folder.name}\n", process.stderr.read()
        (models,) = psutil.Process(process.pid).children(recursive=True)
        assert not models.net_connections("inet")
        assert process.communicate("\n", timeout=10) == ("", "")
        assert process.returncode == 0 and have_ended([models])


def test_it_works_after_ctrl_c_and_its_process_dies_with_the_script(bundle, tmp_path):
    code = f"""
        import os
        from octavo.local import LocalClient

        client = LocalClient(sys.argv[1])
        expected = client.generate([2, 7], temperature=0).token_ids
        try:
            print("calling")
            client.{LONG}
        except KeyboardInterrupt:
            print(client.generate([2, 7], temperature=0).token_ids == expected)
        if not os.fork():  # it keeps the socket open
            try:
                client.list_models()
            except RuntimeError as error:
                print(error)
        input()
    """
    with script(tmp_path, code, bundle("llama")) as process:
        assert process.stdout.readline() == "calling\n"
        (models,) = psutil.Process(process.pid).children()
        wait_until(lambda: models.cpu_percent(0.1) > 15)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "True\n"
        assert "belongs to the process that made it" in process.stdout.readline()
        wait_until(lambda: models.cpu_percent(0.3) < 10, seconds=10)
        process.kill()
        wait_until(lambda: have_ended([models]), seconds=10)


def test_closing_one_frees_all_that_it_held_and_leaves_another(bundle):
    chat = bundle(SMOL, "auto")
    with LocalClient(bundle("llama")) as other:
        processes, threads = subprocesses(), set(threading.enumerate())
        files = psutil.Process().num_fds()
        client = LocalClient(chat, replicas=1, threads=1)
        stream = client.stream(messages=[{"role": "user", "content": "Hi."}], min_tokens=200)
        next(stream)
        own = subprocesses(processes)
        assert len(own) == 3  # with a replica's, and the template's
        client.close()
        wait_until(lambda: have_ended(own), seconds=2)
        assert set(threading.enumerate()) <= threads and psutil.Process().num_fds() <= files
        assert refusal(list, stream)[0] == "CANCELLED"
        with pytest.raises(ValueError, match="This LocalClient is closed"):
            client.list_models()
        client.close()
        assert other.generate([2, 7], max_tokens=2).token_ids


def test_settings_apply_the_log_is_kept_and_one_that_is_dropped_closes(bundle, caplog):
    before = subprocesses()
    with caplog.at_level(logging.INFO, "octavo.local"):
        client = LocalClient(bundle("llama"), threads=1, kv_cache_size="64KiB")
        wait_until(lambda: "Loaded" in caplog.text)
    assert "on 1 threads" in caplog.text
    _, reason, message = refusal(client.generate, [2, 7], num_beams=64, max_tokens=50)
    assert reason == "EXCEEDS_CACHE" and message.endswith("or raise kv_cache_size.")
    (models,) = subprocesses(before)
    del client
    gc.collect()
    assert have_ended([models])


def test_calls_fail_with_the_cause_once_its_process_is_killed(bundle):
    before = subprocesses()
    with LocalClient(bundle("llama")) as client, ThreadPoolExecutor(1) as pool:
        (models,) = subprocesses(before)
        running = pool.submit(refusal, client.generate_batch, [[2, 7]] * 30000, min_tokens=50)
        wait_until(lambda: models.cpu_percent(0.1) > 15)
        models.kill()
        status, reason, message = running.result(timeout=10)
        assert (status, reason) == ("UNAVAILABLE", "ENGINE_DOWN") and "was killed" in message
        assert refusal(client.list_models) == (status, reason, message)


@pytest.mark.slow
def test_a_model_that_cannot_be_exported_raises_the_cause(checkpoint, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("OCTAVO_CACHE_DIR", str(tmp_path))
    folder, before = shutil.copytree(checkpoint("llama"), tmp_path / "a=b"), subprocesses()
    (folder / "tokenizer.json").write_text("{")
    with pytest.raises(LoadError, match=r"tokenizer\.json") as caught:
        LocalClient(folder)
    assert "Traceback" not in str(caught.value)
    assert not subprocesses(before) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("models", "settings", "kind", "message"),
    [
        ((), {}, TypeError, "Name a model"),
        ((["a", "b"],), {}, TypeError, "not a list. Give each as an argument"),
        (("a",), {"threads": 0}, ValueError, "threads is 0: .* greater than or equal to 1"),
    ],
)
def test_a_mistaken_argument_is_named(models, settings, kind, message):
    with pytest.raises(kind, match=message):
        LocalClient(*models, **settings)


@pytest.mark.slow
def test_ctrl_c_during_an_export_leaves_no_process_and_no_part(checkpoint, tmp_path):
    code = """
        from octavo.local import LocalClient

        try:
            LocalClient(sys.argv[1])
        except KeyboardInterrupt:
            print("interrupted")
        input()
    """
    cache = tmp_path / "cache"
    with script(tmp_path, code, checkpoint(T5_SMALL), OCTAVO_CACHE_DIR=str(cache)) as process:
        wait_until(lambda: any(path.is_dir() for path in cache.glob("*")))
        started = psutil.Process(process.pid).children(recursive=True)
        assert len(started) == 2
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        wait_until(lambda: have_ended(started))
        assert not [path for path in cache.glob("*") if path.is_dir()]
        assert process.communicate("\n") == ("", "")
