"""Callers who ask for too much, leave, or stop reading."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import grpc
import pytest

from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.inference_pb2_grpc import InferenceServiceStub
from support.servers import SERVICE, FaultyServer, refusal, wait_until

LONG = {"max_tokens": 8000, "ignore_eos": True}


@pytest.fixture(scope="module")
def running(bundle):
    flags = "--max-queue", 300, "--max-queue-bytes", "3MB", "--client-timeout", 2
    # Without drafts, a stream's tokens count its steps.
    with FaultyServer(bundle("llama-long"), *flags, "--no-speculative-decoding") as server:
        yield server


@pytest.fixture
def server(running):
    running.set_fault(0.005)
    yield running
    running.check_recovers()


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield InferenceServiceStub(channel)


def request(kind=pb.GenerateRequest, text="Once", prompts=1, **options):
    return kind(prompts=[pb.Prompt(text=text)] * prompts, options=pb.GenerationOptions(**options))


@pytest.mark.parametrize("streams", [False, True])
def test_hanging_up_stops_the_work_within_two_steps(server, stub, streams):
    if streams:
        call = stub.GenerateStream(request(pb.GenerateStreamRequest, **LONG))
    else:
        call = stub.Generate.future(request(**LONG))
    wait_until(lambda: server.metric("kv_cache_used_bytes"))
    server.set_fault("hang")  # so that steps are counted from when the server hears of it
    cancelled = server.metric("requests_total", status="CANCELLED")
    call.cancel()
    wait_until(lambda: server.metric("requests_total", status="CANCELLED") > cancelled)
    steps = server.metric("step_tokens_count")
    server.set_fault("")
    server.wait_until_idle()
    assert server.metric("step_tokens_count") - steps <= 1


def test_calls_whose_deadline_passes_in_the_queue_never_reach_the_model(server, stub):
    full = stub.Generate.future(request(**LONG))
    wait_until(lambda: server.metric("requests_running"))
    started = server.metric("queue_duration_seconds_count")
    server.hang_in_a_step()
    calls = [stub.Generate.future(request(max_tokens=1), timeout=0.5) for _ in range(20)]
    assert "DEADLINE_EXCEEDED" in [call.code().name for call in calls]
    wait_until(lambda: server.metric("queue_used_requests") == 1)  # its clock started later
    server.set_fault("")
    full.cancel()
    server.wait_until_idle()
    assert server.metric("queue_duration_seconds_count") == started


def test_each_wave_of_overload_meets_the_same_limit(server, stub):
    for _ in range(3):
        server.set_fault("hang")  # a refusal waits for no step
        calls = [stub.Generate.future(request(max_tokens=2)) for _ in range(370)]
        wait_until(lambda calls=calls: sum(call.done() for call in calls) == 70)
        assert server.metric("queue_used_requests") == 300
        for call in (call for call in calls if call.done()):
            assert refusal(call.result)[:2] == ("UNAVAILABLE", "QUEUE_FULL")
            assert int(dict(call.trailing_metadata())["grpc-retry-pushback-ms"]) > 0
        server.set_fault("")
        assert [call.code().name for call in calls].count("OK") == 300


def test_the_client_retries_a_refusal(server, stub):
    server.set_fault("hang")
    full = [stub.Generate.future(request(max_tokens=1)) for _ in range(300)]
    wait_until(lambda: server.metric("queue_used_requests") == 300)
    refused = server.metric("requests_total", status="UNAVAILABLE")
    with server.client(retries=2) as client:
        refusal(client.generate, "Once")
    assert server.metric("requests_total", status="UNAVAILABLE") == refused + 3
    server.set_fault("")
    assert all(call.result() for call in full)


def test_the_queue_is_bounded_in_bytes(server, stub, client):
    large = request(text="x" * 2_000_000, truncate=True, **LONG)
    held = stub.Generate.future(large)
    wait_until(lambda: server.metric("queue_used_bytes") == large.ByteSize())
    assert refusal(stub.Generate, large) == (
        "UNAVAILABLE",
        "QUEUE_FULL",
        "The queue of 3000000 bytes is full. Retry soon.",
    )
    assert client.generate("small", max_tokens=1).token_ids
    held.cancel()


@pytest.mark.parametrize(
    ("prompts", "flag"), [(["a"] * 1024, "--max-queue."), (["x" * 3_000_000], "--max-queue-bytes")]
)
def test_a_call_that_could_never_fit_the_queue_is_not_to_be_retried(client, prompts, flag):
    status, reason, message = refusal(
        client.generate_batch, prompts, num_return_sequences=33, temperature=1
    )
    assert (status, reason, flag in message) == ("INVALID_ARGUMENT", "EXCEEDS_QUEUE", True)


def test_a_stream_gets_a_token_in_every_step_while_huge_prompts_arrive(server, client):
    def small_steps():
        return server.metric("step_tokens_bucket", le="512.0")

    steps, small, tokens = server.metric("step_tokens_count"), small_steps(), 2000
    stream = client.stream("Once", max_tokens=tokens, ignore_eos=True)
    next(stream)
    server.set_fault(0.01)
    with ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(client.generate, prompt, max_tokens=1, truncate=True)
            for prompt in ([7] * 8191, "Many words. " * 170_000)
        ]
        while not all(call.done() for call in calls):
            assert (server.health(), server.get("/health")[0]) == ("SERVING", 200)
    assert [call.result().prompt_tokens for call in calls] == [8191, 8191]
    server.set_fault("")
    list(stream)
    assert server.metric("step_tokens_count") - steps == small_steps() - small == tokens


@pytest.mark.parametrize("method", ["Generate", "GenerateStream"])
def test_a_client_that_stops_reading_holds_up_no_one_and_is_let_go(server, client, method):
    server.set_fault("")
    options = {"max_tokens": 100, "ignore_eos": True, "top_logprobs": 20}
    stalls = server.log.count("CLIENT_STALLED")
    small_window = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(server.address, small_window) as channel:
        send = channel.unary_stream(f"/{SERVICE}/{method}")
        unread = send(request(prompts=64, **options).SerializeToString())
        while server.log.count("CLIENT_STALLED") == stalls:
            assert client.generate("other", max_tokens=2, timeout=30).token_ids
            assert not unread.done()
        server.wait_until_idle()
        assert refusal(list, unread)[:2] == ("CANCELLED", "CLIENT_STALLED")


def test_a_client_that_never_sends_its_request_is_let_go(server):
    with grpc.insecure_channel(server.address) as channel:
        messages = SimpleQueue()
        failure = refusal(channel.stream_unary(f"/{SERVICE}/Generate"), iter(messages.get, None))
        messages.put(None)
    assert failure[:2] == ("CANCELLED", "CLIENT_STALLED")
