"""A call's priority, deadline and address, and the time to come back, on both transports."""

import asyncio
import json
import math
import sys
from contextlib import closing
from functools import partial

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from octavo.client import AsyncClient
from octavo.server.transports.failures import spread
from support.servers import FaultyServer, Server, assert_fails, octavo, refusal, wait_until

ROUTE = "/v1/completions"
LONG = {"prompt": "Once", "max_tokens": 8000, "ignore_eos": True}
PRIORITY_ERROR = "priority: must be low, normal or high, not 'urgent'"
METHODS = {
    "generate": {"prompt": "a"},
    "generate_batch": {"prompts": ["a"]},
    "stream": {"prompt": "a"},
    "translate": {"text": "a"},
    "attention": {"prompt": "a"},
    "embed": {"texts": ["a"]},
    "classify": {"inputs": ["a"]},
    "tag": {"texts": ["a"]},
    "answer": {"question": "a", "context": "b"},
    "score": {"prompt": "a b"},
    "rerank": {"query": "a", "documents": ["b"]},
    "tokenize": {"prompt": "a"},
}


@pytest.fixture(scope="module")
def running(bundle):
    flags = "--http-api", "--max-queue", 1, "--no-speculative-decoding"
    with FaultyServer(bundle("llama-long"), *flags) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    running.check_recovers()


@pytest.mark.parametrize("name", METHODS)
def test_every_method_of_both_clients_sends_its_priority(server, client, name):
    arguments = METHODS[name] | {"priority": "urgent"}

    async def call_async():
        async with AsyncClient(server.address) as other:
            call = getattr(other, name)(**arguments)
            await (anext(call) if name == "stream" else call)

    assert refusal(lambda: [*getattr(client, name)(**arguments)])[2] == PRIORITY_ERROR
    assert refusal(asyncio.run, call_async())[2] == PRIORITY_ERROR


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (ROUTE, {"prompt": "a"}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a"}]}),
        ("/v1/embeddings", {"input": "a"}),
        ("/api/generate", {"prompts": [{"text": "a"}]}),
    ],
)
def test_a_body_has_a_priority(server, path, body):
    status, reply = server.ask(path, body | {"priority": "urgent"})
    assert (status, reply["error"]["message"]) == (400, PRIORITY_ERROR)


def test_a_command_has_a_priority(server):
    flags = "--server", server.address, "--priority", "low"
    assert octavo("generate", "a", "--max-tokens", 1, *flags).returncode == 0
    assert_fails(octavo("translate", *flags, input=""), "has no task")
    wait_until(lambda: server.log.count("priority=low") == 2)


@pytest.mark.parametrize("given", ["soon", "0", "-1", "nan", "inf", "5s", ""])
def test_a_bad_timeout_is_named(server, given):
    status, reply = server.ask(ROUTE, LONG, **{"X-Request-Timeout": given})
    assert (status, reply["error"]["param"]) == (400, "X-Request-Timeout")


@pytest.mark.parametrize("where", ["in a step", "in its body"])
def test_a_deadline_ends_an_http_call_wherever_it_is(server, where):
    server.set_fault("hang")
    late = server.metric("requests_total", status="DEADLINE_EXCEEDED")
    headers = {"X-Request-Timeout": "0.2", "X-Request-Id": where.replace(" ", "-")}
    if where == "in its body":
        headers["Content-Length"] = "999"
    status, reply = server.ask(ROUTE, LONG, **headers)
    assert (status, reply["error"]["code"]) == (504, "DEADLINE_PASSED")
    assert server.metric("requests_total", status="DEADLINE_EXCEEDED") == late + 1
    lines = wait_until(lambda: server.log.partition(headers["X-Request-Id"])[2].splitlines())
    assert "status=DEADLINE_EXCEEDED reason=DEADLINE_PASSED" in lines[0]


def test_a_deadline_is_a_streams_last_event(server):
    server.set_fault(0.005)
    with closing(server.post(ROUTE, LONG | {"stream": True}, **{"X-Request-Timeout": "2"})) as call:
        stream = call.getresponse()
        server.set_fault("hang")
        last = stream.read().decode().strip().rpartition("data: ")[2]
    assert (stream.status, json.loads(last)["error"]["code"]) == (200, "DEADLINE_PASSED")


def test_every_route_describes_the_timeout(server):
    for verbs in json.loads(server.get("/openapi.json")[1])["paths"].values():
        (operation,) = verbs.values()
        assert "X-Request-Timeout" in [each["name"] for each in operation["parameters"]]


def test_a_pushback_is_never_early_and_differs():
    waits = {spread(2.0) for _ in range(100)}
    assert len(waits) > 10 and 2000 <= min(waits) <= max(waits) <= 2401


def test_a_pushback_is_the_services_and_no_client_sleeps_into_its_deadline(bundle):
    fixed = (
        "from octavo.server.service.admission import Admission;"
        "Admission.time_to_room = lambda *_: 100.0;"
        "from octavo.cli.main import main; main()"
    )
    flags = "--http-api", "--max-queue-bytes", 1000
    body = {"prompt": "a" * 600, "max_tokens": 7000, "ignore_eos": True, "n": 16, "temperature": 1}
    with (
        Server(bundle("llama-long"), *flags, command=(sys.executable, "-Pc", fixed)) as server,
        closing(server.post(ROUTE, body)),
    ):
        wait_until(lambda: server.metric("queue_used_bytes"))
        with closing(server.post(ROUTE, body)) as call:
            reply = call.getresponse()
        wait = int(reply.headers["retry-after-ms"])
        assert 100_000 <= wait <= 120_001
        assert (reply.status, int(reply.headers["Retry-After"])) == (503, math.ceil(wait / 1000))

        def trailers_of(retries, timeout):
            with server.client(retries) as client, pytest.raises(grpc.RpcError) as caught:
                client.generate("a" * 600, timeout=timeout)
            assert caught.value.code().name == "UNAVAILABLE"
            return dict(caught.value.trailing_metadata())

        assert 100_000 <= int(trailers_of(0, None)["grpc-retry-pushback-ms"]) <= 120_001
        trailers, retry = trailers_of(3, 30), error_details_pb2.RetryInfo()
        assert trailers["grpc-retry-pushback-ms"] == "-1"
        first, second = status_pb2.Status.FromString(trailers["grpc-status-details-bin"]).details
        assert first.Is(error_details_pb2.ErrorInfo.DESCRIPTOR) and second.Unpack(retry)
        assert 100 <= retry.retry_delay.seconds <= 120
        assert server.metric("requests_total", status="UNAVAILABLE") == 3


def test_a_bad_key_is_logged_with_its_address(bundle, tmp_path):
    (keys := tmp_path / "keys").write_text("team 0123456789abcdef\n")
    with Server(bundle("llama"), "--http-api", "--api-keys-file", keys) as server:
        with server.client() as client:
            refusal(client.list_models)
        assert server.get("/v1/models")[0] == 401
        wait_until(lambda: server.log.count(" peer=127.0.0.1 ") == 2)


def test_each_of_a_flood_of_refusals_has_its_line(server):
    with server.client() as client:
        for _ in range(300):
            refusal(partial(client.tokenize, "a", model="other"))
    wait_until(lambda: server.log.count("reason=UNKNOWN_MODEL") == 300)
