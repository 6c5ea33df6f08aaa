"""What surrounds generation: health, metrics, sizes, ports and shutdown."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from octavo.proto.v1 import MAX_MESSAGE_BYTES
from support.servers import (
    OCTAVO,
    SERVICE,
    FaultyServer,
    Server,
    assert_fails,
    octavo,
    refusal,
    wait_until,
)

LONG = {"max_tokens": 4000, "ignore_eos": True}


def test_health_and_reflection_are_standard(server):
    assert server.health() == "SERVING"
    assert [server.get(path)[0] for path in ("/health", "/ready", "/other")] == [200, 200, 404]
    with grpc.insecure_channel(server.address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert SERVICE in database.get_services()
        assert "Generate" in [
            m.name for m in database.FindFileContainingSymbol(SERVICE).service[0].method
        ]


def test_models_are_listed_with_their_limits_and_defaults(client):
    models = {model.name: model for model in client.list_models()}
    t5, smol = models["t5"], models["smol"]
    assert (t5.kind, t5.precision, t5.tasks, t5.max_input_tokens) == (
        "encoder-decoder",
        "int8",
        ["generate", "translate", "score", "attention"],
        512,
    )
    assert (smol.tasks, smol.context_length, smol.defaults["max_tokens"]) == (
        ["generate", "chat", "score", "attention"],
        8192,
        256,
    )


def test_metrics_count_what_was_served(bundle):
    expected = {
        "requests_total": 2,
        "request_duration_seconds_count": 2,
        "input_tokens_total": 80,
        "output_tokens_total": 14,
        "prefix_hit_tokens_total": 32,
        "queue_duration_seconds_count": 2,
        "time_to_first_token_seconds_count": 2,
        "time_between_tokens_seconds_count": 12,
        "step_tokens_count": 14,
        "step_tokens_sum": 40 + 8 + 12,
        "kv_cache_used_bytes": 0,
    }
    # Without drafts, each token takes one step.
    with (
        Server(f"tiny={bundle('llama')}", "--no-speculative-decoding") as server,
        server.client() as client,
    ):
        for _ in range(2):
            client.generate([77] * 40, max_tokens=7, ignore_eos=True)
        server.wait_until_idle()
        assert {name: server.metric(name, model="tiny") for name in expected} == expected


def test_mistyped_names_add_no_metric_series(server, client):
    assert refusal(client.generate, "ok", model="x" * 100_000)[:2] == ("NOT_FOUND", "UNKNOWN_MODEL")
    series = len(server.samples())
    for number in range(500):
        refusal(client.generate, "ok", model=f"model-{number}")
        server.get(f"/path-{number}")
    assert len(server.samples()) == series


def test_a_busy_model_does_not_starve_a_quiet_one(client):
    busy = client.stream("Once", model="smol", temperature=1, num_return_sequences=32, **LONG)
    next(busy)
    assert client.generate("translate English to German: Thank you.", model="t5", timeout=20).text
    busy.close()


def test_sigterm_lets_a_stream_finish_and_refuses_new_calls(bundle):
    with (
        FaultyServer(bundle("llama"), "--no-speculative-decoding") as server,
        server.client() as client,
    ):
        server.set_fault(0.05)
        stream = client.stream("Once", max_tokens=300, ignore_eos=True)
        tokens = next(stream).token_ids
        server.set_fault("hang")  # so that the stream is still open, however slow the checks
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.get("/ready")[0] == 503)
        assert refusal(client.generate, "Once")[:2] == ("UNAVAILABLE", "DRAINING")
        assert (server.health(), server.get("/health")[0]) == ("NOT_SERVING", 200)
        server.set_fault("")
        assert len(tokens + [token for chunk in stream for token in chunk.token_ids]) == 300
        assert server.process.wait(30) == 0
        assert "Traceback" not in server.log


def test_a_busy_server_joins_tokens_into_fewer_chunks(client):
    started = time.monotonic()
    chunks = list(
        client.stream(
            "a",
            model="tiny",
            temperature=1,
            num_return_sequences=32,
            max_tokens=400,
            ignore_eos=True,
        )
    )
    assert sum(len(chunk.token_ids) for chunk in chunks) == 32 * 400
    assert len(chunks) <= 32 * (3 + (time.monotonic() - started) / 0.05)


@pytest.mark.parametrize("kind", ["grpc", "http"])
def test_a_second_server_on_the_same_port_exits_saying_so(server, bundle, kind):
    ports = {"grpc": 0, "http": 0} | {
        kind: (server.address if kind == "grpc" else server.http).split(":")[-1]
    }
    process = octavo(
        "serve", bundle("llama"), "--grpc-port", ports["grpc"], "--http-port", ports["http"]
    )
    assert_fails(process, "in use", f"--{kind}-port")


def test_truncating_some_requests_leaves_the_others_alone(client):
    def call(number):
        if number % 2:
            return client.generate(
                "word " * 900, model="t5", truncate=True, max_tokens=1
            ).prompt_tokens
        return len(client.tokenize("word " * 900, model="t5"))

    with ThreadPoolExecutor(50) as pool:
        assert list(pool.map(call, range(50))) == [901, 512] * 25


def test_one_size_limit_holds_both_ways(client):
    assert client.generate("x" * 5_000_000, model="tiny", truncate=True, max_tokens=1).token_ids
    results = client.generate_batch(
        ["a"] * 128, model="tiny", max_tokens=250, ignore_eos=True, top_logprobs=20
    )
    assert sum(len(entry.top) for result in results for entry in result.logprobs) * 8 > 5_000_000
    status, _, message = refusal(client.generate, "x" * MAX_MESSAGE_BYTES, model="tiny")
    assert (status, str(MAX_MESSAGE_BYTES) in message) == ("RESOURCE_EXHAUSTED", True)


def test_the_server_holds_the_size_limit_against_other_clients(server):
    with grpc.insecure_channel(server.address) as channel:
        send = channel.unary_unary(f"/{SERVICE}/Generate")
        status, _, message = refusal(send, bytes(MAX_MESSAGE_BYTES + 1))
    assert (status, str(MAX_MESSAGE_BYTES) in message) == ("RESOURCE_EXHAUSTED", True)


def test_threads_follow_the_cpuset(bundle):
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0))), OCTAVO]
    with Server(bundle("llama"), command=pinned) as server:
        assert "on 1 threads" in server.log
