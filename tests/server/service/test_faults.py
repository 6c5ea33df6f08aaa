"""Steps that fail, hang or are slow, in a real server."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.inference_pb2_grpc import InferenceServiceStub
from support.servers import FaultyServer, refusal, wait_until

LONG = {"max_tokens": 1000, "ignore_eos": True}


def test_a_failed_step_fails_its_own_requests_and_the_server_goes_on(bundle):
    models = f"one={bundle('llama')}", f"other={bundle('bert')}"
    with FaultyServer(*models) as server, server.client() as client:
        options = {"model": "one", "max_tokens": 20, "ignore_eos": True}
        before = client.generate([9] * 70, **options)
        server.set_fault(0.01)
        stream = client.stream([9] * 70, model="one", max_tokens=900, ignore_eos=True)
        next(stream)
        server.set_fault("fail")
        assert refusal(list, stream)[:2] == ("INTERNAL", "STEP_FAILED")
        assert client.classify(["fine"], model="other")
        server.set_fault("")
        server.wait_until_idle()

        after = client.generate([9] * 70, **options)
        assert (after.token_ids, after.cached_tokens) == (before.token_ids, 0)
        assert (server.metric("failed_steps_total"), server.get("/ready")[0]) == (1, 200)
        wait_until(lambda: "passed its probe" in server.log)
        assert "is outside the cache" in server.log


def test_a_server_that_then_fails_its_probe_answers_every_call_and_exits(bundle):
    with (
        FaultyServer(bundle("llama")) as server,
        server.client() as client,
        ThreadPoolExecutor() as pool,
    ):
        server.set_fault(0.01)
        running = pool.submit(refusal, client.generate_batch, ["a"] * 256, **LONG)
        wait_until(lambda: server.metric("requests_running") == 256)
        server.set_fault("hang")  # so that the next call gets no share before the step fails
        time.sleep(0.5)
        waiting = pool.submit(refusal, client.generate, "b")
        wait_until(lambda: server.metric("queue_used_requests") == 257)
        server.set_fault("break")
        assert running.result()[:2] == ("INTERNAL", "STEP_FAILED")
        assert waiting.result()[:2] == ("UNAVAILABLE", "ENGINE_DOWN")
        assert server.process.wait(30) == 1
        assert "The engine cannot go on: llama failed its probe" in server.log


def test_a_stalled_engine_fails_health_until_it_moves_again(bundle):
    flags = "--stall-seconds", 2, "--drain-seconds", 0
    with FaultyServer(bundle("llama"), *flags) as server, server.client() as client:
        for recovers in (True, False):
            server.set_fault(0.01)
            stream = client.stream("a", **LONG)
            next(stream)
            server.set_fault("hang")
            wait_until(lambda: server.get("/health")[0] == 503)
            wait_until(lambda: server.health() == "NOT_SERVING")
            assert server.get("/ready")[0] == 503
            assert refusal(client.generate, "b")[:2] == ("UNAVAILABLE", "ENGINE_DOWN")
            if recovers:
                server.set_fault("")
                assert list(stream)[-1].finish_reason == "length"
                wait_until(lambda: server.health() == "SERVING")
                assert server.get("/health")[0] == 200
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(30) == 1
        assert "A step is stuck" in server.log


@pytest.mark.slow
def test_keepalives_do_not_end_a_long_silent_call(bundle):
    pings = [("grpc.keepalive_time_ms", 10_000), ("grpc.http2.max_pings_without_data", 0)]
    with (
        FaultyServer(bundle("llama"), "--stall-seconds", 3600) as server,
        grpc.insecure_channel(server.address, pings) as channel,
    ):
        server.set_fault("hang")
        request = pb.GenerateRequest(prompts=[pb.Prompt(text="a")])
        call = InferenceServiceStub(channel).Generate.future(request)
        time.sleep(42)  # four pings
        assert not call.done()
        server.set_fault("")
        assert call.result(30).sequences
