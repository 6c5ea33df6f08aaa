"""The memory that large requests take, while they arrive and once they are refused."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue

import grpc
import pytest

from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.inference_pb2_grpc import InferenceServiceStub
from support.servers import SERVICE, Server, refusal, wait_until

MIB = 10
TEXT = "word" * (MIB * 2**18)
# So that only what is freed at once is freed at all.
NO_COLLECTOR = "import gc; gc.disable(); from octavo.cli.main import main; main()"


@pytest.fixture(scope="module")
def server(bundle):
    flags = "--http-api", "--max-queue-bytes", "32MiB", "--client-timeout", 600
    with Server(bundle("llama"), *flags, command=(sys.executable, "-Pc", NO_COLLECTOR)) as running:
        yield running
        assert "Traceback" not in running.log


def memory(server, kind="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.partition(f"{kind}:")[2].split()[0]) // 1024


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({}, "INPUT_TOO_LONG"),
        ({"model": "other"}, "UNKNOWN_MODEL"),
        ({"temperature": -1.0}, "INVALID_FIELD"),
    ],
)
def test_a_refused_call_is_freed_at_once(server, client, more, reason):
    before = memory(server)
    options = {name: value for name, value in more.items() if name != "model"}
    plain = {"prompts": [{"text": TEXT}], "model": more.get("model"), "options": options}
    for _ in range(5):
        assert refusal(client.generate, TEXT, **more)[1] == reason
        assert server.ask("/v1/completions", {"prompt": TEXT} | more)[1]["error"]["code"] == reason
        assert server.ask("/api/generate", plain)[1]["error"]["code"] == reason
    assert memory(server) - before < 4 * MIB


def test_a_malformed_call_is_freed_at_once(server):
    before = memory(server)
    with grpc.insecure_channel(server.address) as channel:
        send = channel.unary_unary(f"/{SERVICE}/Generate")
        for _ in range(5):
            assert refusal(send, TEXT.encode())[1] == "INVALID_FIELD"
            assert server.ask("/v1/completions", {"prompt": TEXT, "n": "1"})[0] == 400
            assert server.ask("/v1/completions", f'"{TEXT}'.encode())[0] == 400
    assert memory(server) - before < 4 * MIB


@pytest.mark.parametrize("transport", ["http", "grpc", "grpc with no size"])
def test_many_large_requests_at_once_are_read_a_few_at_a_time(server, transport):
    body = json.dumps({"model": "other", "prompt": TEXT}).encode()
    message = pb.GenerateRequest(model="other", prompts=[{"text": TEXT}]).SerializeToString()
    headers = [("x-request-bytes", str(len(message)))] if transport == "grpc" else []
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # forgets the peak
    before = memory(server)
    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(40) as pool:
        method = channel.unary_unary(f"/{SERVICE}/Generate")

        def send(_):
            if transport == "http":
                return server.ask("/v1/completions", body)[1]["error"]["code"]
            return refusal(method, message, metadata=headers)[1]

        assert set(pool.map(send, range(40))) == {"UNKNOWN_MODEL"}
    assert memory(server, "VmHWM") - before < 15 * MIB


def test_clients_that_stall_hold_up_no_one(server, client):
    large = {"prompt": TEXT[: 2**20], "truncate": True, "max_tokens": 1}
    with grpc.insecure_channel(server.address) as channel, ExitStack() as stack:
        silence, send = SimpleQueue(), channel.stream_unary(f"/{SERVICE}/Generate")
        stalled = [send.future(iter(silence.get, None)) for _ in range(4)]
        for call in stalled:
            stack.callback(silence.put, None)
            stack.callback(call.cancel)
            length = {"Content-Length": str(30 * 2**20)}
            stack.enter_context(closing(server.post("/v1/completions", b"{", **length)))
        assert InferenceServiceStub(channel).ListModels(pb.ListModelsRequest(), timeout=30).models
        assert client.generate(**large, timeout=30).token_ids
        assert server.ask("/v1/completions", large, **{"X-Request-Timeout": "30"})[0] == 200
        assert not any(call.done() for call in stalled)
    wait_until(lambda: server.log.count("status=CANCELLED") >= 4)
