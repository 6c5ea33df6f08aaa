"""A chat template's process that something else kills or stops."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

from octavo.server.errors import CallError
from octavo.server.text import chat
from octavo.server.text.chat import ChatTemplate, Conversation, TemplateError
from support.servers import Server, refusal, wait_until

ENDLESS = "{% for _ in range(99999) %}" * 3 + "{% endfor %}" * 3


def saying(content):
    return Conversation([{"role": "user", "content": content}])


def process_of(template):
    return psutil.Process(template._worker._process.pid)


@pytest.fixture
def template(monkeypatch):
    """It has its process already, and never ends on the content "loop"."""
    monkeypatch.setattr(chat, "_PATIENCE_SECONDS", 1)
    source = "{% if messages[0].content == 'loop' %}" + ENDLESS + "{% endif %}fine"
    made = ChatTemplate(source, {})
    assert made.render(saying("")) == "fine"
    yield made
    made._worker.kill()


@contextmanager
def killing_children(pid):
    is_over, parent = threading.Event(), psutil.Process(pid)

    def kill():
        while not is_over.wait(0.002):
            for child in parent.children():
                with suppress(psutil.NoSuchProcess):
                    child.kill()

    with ThreadPoolExecutor() as threads:
        threads.submit(kill)
        try:
            yield
        finally:
            is_over.set()


@pytest.mark.parametrize("size", [1, 2**22], ids=["receiving", "sending"])
def test_a_stopped_process_is_replaced(template, size):
    stopped = process_of(template)
    stopped.suspend()
    assert template.render(saying("a" * size)) == "fine"
    wait_until(lambda: not stopped.is_running())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_a_call_outlives_a_process_that_is_killed_under_it(template, number):
    doomed = process_of(template)
    doomed.suspend()
    with ThreadPoolExecutor() as threads:
        call = threads.submit(template.render, saying("a"))
        wait_until(template._lock.locked)
        doomed.send_signal(number)
        with suppress(psutil.NoSuchProcess):
            doomed.resume()
        assert call.result() == "fine"


def test_a_template_that_works_for_longer_than_the_patience_is_still_the_callers_error(template):
    with pytest.raises(TemplateError, match="2 s at most"):
        template.render(saying("loop"))


def test_a_process_that_cannot_start_is_a_retriable_error(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    with pytest.raises(CallError) as caught:
        ChatTemplate("fine", {}).render(saying("a"))
    assert caught.value.reason == "WORKER_FAILED"
    assert "No such file" in caplog.text


def test_a_caller_is_told_to_retry_while_the_process_keeps_being_killed(bundle):
    messages = [{"role": "user", "content": "a"}]
    with Server(bundle("llama")) as server, server.client() as client:
        with killing_children(server.process.pid):
            status, reason, _ = refusal(client.generate, messages=messages)
        assert (status, reason) == ("UNAVAILABLE", "WORKER_FAILED")
        assert client.generate(messages=messages, max_tokens=1).token_ids
