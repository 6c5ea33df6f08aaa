"""Callers who ask for too much, leave, or stop reading, at the HTTP transport."""

import json
import signal
import socket

import openai
import pytest

from octavo.proto.v1 import MAX_MESSAGE_BYTES
from support.servers import FaultyServer, refusal, wait_until

ROUTE = "/v1/completions"
LONG = {"prompt": "Once", "max_tokens": 8000, "ignore_eos": True}


@pytest.fixture(scope="module")
def running(bundle):
    flags = "--http-api", "--max-queue", 128, "--client-timeout", 2, "--no-speculative-decoding"
    with FaultyServer(bundle("llama-long"), *flags) as server:
        yield server


@pytest.fixture
def server(running):
    running.set_fault(0.005)
    yield running
    running.set_fault("")
    running.wait_until_idle()


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_stops_the_work_within_two_steps(server, stream):
    labels = {"status": "CANCELLED", "method": "GenerateStream" if stream else "Generate"}
    connection = server.post(ROUTE, LONG | {"stream": stream})
    wait_until(lambda: server.metric("kv_cache_used_bytes"))
    server.set_fault("hang")  # so that steps are counted from when the server hears of it
    cancelled = server.metric("requests_total", **labels)
    connection.close()
    wait_until(lambda: server.metric("requests_total", **labels) > cancelled)
    steps = server.metric("step_tokens_count")
    server.set_fault("")
    server.wait_until_idle()
    assert server.metric("step_tokens_count") - steps <= 1
    assert "Traceback" not in server.log


def test_both_transports_share_one_queue(server, client):
    server.set_fault("hang")
    full = [server.post(ROUTE, {"prompt": "a", "max_tokens": 1}) for _ in range(128)]
    wait_until(lambda: server.metric("queue_used_requests") == 128)
    assert refusal(client.generate, "a")[1] == "QUEUE_FULL"
    with pytest.raises(openai.APIStatusError) as caught:
        server.openai().completions.create(model="", prompt="a", stream=True)
    reply = caught.value.response
    assert (reply.status_code, caught.value.code, reply.headers["retry-after"]) == (
        503,
        "QUEUE_FULL",
        "1",
    )
    for connection in full:
        connection.close()


def test_the_size_limit_is_that_of_grpc(server):
    large = {"prompt": "x" * 5_000_000, "truncate": True, "max_tokens": 1}
    assert server.ask(ROUTE, large)[0] == 200
    for body in (bytes(MAX_MESSAGE_BYTES + 1), iter([bytes(2**20)] * 33)):  # the second in chunks
        status, reply = server.ask(ROUTE, body)
        assert status == 413 and str(MAX_MESSAGE_BYTES) in reply["error"]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_stops_reading_holds_up_no_one_and_is_let_go(server, client, stream):
    server.set_fault("")
    stalls = server.log.count("CLIENT_STALLED")
    body = {"prompt": ["a"] * 128, "max_tokens": 150, "logprobs": 20, "stream": stream}
    unread = server.post(ROUTE, LONG | body)
    unread.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    wait_until(lambda: server.log.count("CLIENT_STALLED") > stalls, 120)
    assert client.generate("other", max_tokens=2, timeout=30).token_ids
    unread.close()


def test_a_client_that_never_sends_its_body_is_let_go(server):
    status, reply = server.ask(ROUTE, b"{", **{"Content-Length": "99"})
    assert (status, reply["error"]["code"]) == (408, "CLIENT_STALLED")


def test_a_client_that_never_ends_its_headers_is_let_go(server):
    host, port = server.http.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(b"POST /v1/completions HTTP/1.1\r\n")
        assert connection.recv(99) == b""


def test_a_body_of_countless_parts_is_refused_unparsed_and_text_does_not_count(server):
    status, reply = server.ask("/api/generate", {"prompts": [{}] * 500_000})
    assert status == 413 and "fields, objects and arrays" in reply["error"]["message"]
    text = '\\"{:,[' * 500_000
    assert server.ask(ROUTE, {"prompt": text, "truncate": True, "max_tokens": 1})[0] == 200


def test_a_failure_in_a_stream_reaches_the_client(server):
    stream = server.openai().completions.create(model="", prompt="a", stream=True, extra_body=LONG)
    next(stream)
    server.set_fault("fail")
    with pytest.raises(openai.APIError, match="The model failed to run"):
        list(stream)


def test_mistyped_models_and_paths_add_no_metric_series(server):
    def mistype(number):
        assert server.ask(ROUTE, {"model": f"m{number}", "prompt": "a"})[0] == 404
        assert server.get(f"/v1/models/{number}")[0] == server.get(f"/{number}")[0] == 404

    mistype(0)
    series = len(server.samples())
    for number in range(500):
        mistype(number)
    assert len(server.samples()) == series


def test_sigterm_lets_a_stream_finish_and_refuses_new_calls(bundle):
    with FaultyServer(bundle("llama"), "--http-api") as server:
        server.set_fault(0.005)
        body = LONG | {"max_tokens": 600, "stream": True, "stream_options": {"include_usage": True}}
        stream = server.post(ROUTE, body).getresponse()
        server.set_fault("hang")
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.get("/ready")[0] == 503)
        assert server.ask(ROUTE, LONG)[1]["error"]["code"] == "DRAINING"
        server.set_fault("")
        *_, usage, done = stream.read().decode().strip().split("\n\n")
        assert json.loads(usage.removeprefix("data: "))["usage"]["completion_tokens"] == 600
        assert (done, server.process.wait(30)) == ("data: [DONE]", 0)
        assert "Traceback" not in server.log
