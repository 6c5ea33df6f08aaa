"""Admission, waves, keys' places and the drain, in a real server. test_policies.py has the sums."""

import json
import signal
from collections import Counter

import grpc
import pytest

from octavo.engine.backend import Limits
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.inference_pb2_grpc import InferenceServiceStub
from octavo.server.errors import CallError
from octavo.server.service.queue import Queue, Share
from support.servers import FaultyServer, refusal, wait_until

KEYS = {"a": "a" * 16, "b": "b" * 16, "capped": "c" * 16}
PLACES = 8


@pytest.fixture(scope="module")
def running(bundle, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text(
        f"Name,Key,Max priority\na,{KEYS['a']},\nb,{KEYS['b']}\ncapped,{KEYS['capped']},Low"
    )
    models = f"chat={bundle('llama-long')}", f"bert={bundle('bert')}"
    flags = "--max-queue", PLACES, "--api-keys-file", keys, "--log-format", "json", "--http-api"
    with FaultyServer(*models, *flags, "--no-speculative-decoding") as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    running.check_recovers()


@pytest.fixture
def client(server):
    with server.client(api_key=KEYS["a"]) as connected:
        yield connected


@pytest.fixture
def send(server):
    with grpc.insecure_channel(server.address) as channel:

        def start(tokens, key="a", prompts=1, timeout=None):
            metadata = [("authorization", f"Bearer {KEYS[key]}")]
            request = generation(tokens, prompts, model="chat")
            return InferenceServiceStub(channel).Generate.future(request, timeout, metadata)

        yield start


def generation(tokens, prompts=1, kind=pb.GenerateRequest, model=""):
    options = pb.GenerationOptions(max_tokens=tokens, ignore_eos=True)
    return kind(model=model, prompts=[pb.Prompt(text="Once")] * prompts, options=options)


def line_of(server, call):
    """The log's entry for the next call."""
    seen = server.log.count("\n")
    call()
    wait_until(lambda: server.log.count("\n") > seen)
    return json.loads(server.log.splitlines()[seen])


def test_a_call_that_cannot_finish_is_refused_without_a_step_and_counted(server, client, send):
    server.set_fault(0.01)
    client.generate("Once", model="chat", max_tokens=40, ignore_eos=True)
    busy = send(4000)
    wait_until(lambda: server.metric("requests_running"))
    server.set_fault("hang")
    refused = server.metric("refusals_total", model="chat", reason="OVERLOADED")
    status, reason, message = refusal(send(8000, timeout=5).result)
    assert (status, reason, "its deadline is in" in message) == ("UNAVAILABLE", "OVERLOADED", True)
    body = {"model": "chat", "prompt": "Once", "max_tokens": 8000, "ignore_eos": True}
    headers = {"Authorization": f"Bearer {KEYS['a']}", "X-Request-Timeout": "5"}
    status, reply = server.ask("/v1/completions", body, **headers)
    assert (status, reply["error"]["code"]) == (503, "OVERLOADED")
    assert server.metric("refusals_total", model="chat", reason="OVERLOADED") == refused + 2
    short = send(2, timeout=60)
    server.set_fault("")
    assert short.result().sequences
    busy.cancel()


def test_max_wait_refuses_a_call_with_no_deadline_by_the_wait_that_is_exported(bundle):
    with (
        FaultyServer(bundle("llama-long"), "--max-wait", 1) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        generate = InferenceServiceStub(channel).Generate
        server.set_fault(0.01)
        generate(generation(20))
        assert server.metric("expected_wait_seconds") == 0
        # One call fills the batch, since an idle model admits it whatever its steps have taken.
        filling = generate.future(generation(1000, prompts=Limits().rows))
        wait_until(lambda: server.metric("requests_running"))
        server.hang_in_a_step()
        waiting = generate.future(generation(1))
        wait_until(lambda: server.metric("expected_wait_seconds") > 1)
        status, reason, message = refusal(generate.future(generation(1)).result, 30)
        assert (status, reason, "--max-wait" in message) == ("UNAVAILABLE", "OVERLOADED", True)
        assert filling.cancel()
        server.set_fault("")
        assert waiting.result().sequences
        server.wait_until_idle()
        assert server.metric("expected_wait_seconds") == 0


def test_a_call_of_more_inputs_than_the_queue_has_places_is_served_in_waves(server, client):
    texts = [f"Text number {number}" for number in range(5 * PLACES + 1)]
    assert client.classify(texts, model="bert") == [
        client.classify([text], model="bert")[0] for text in texts
    ]
    options = {"model": "chat", "max_tokens": 5, "temperature": 1, "seed": 3}
    options["num_return_sequences"] = 2
    assert [
        [each.token_ids for each in result.sequences]
        for result in client.generate_batch(texts, **options)
    ] == [[each.token_ids for each in client.generate(text, **options).sequences] for text in texts]


def test_a_large_call_leaves_places_for_others_and_is_not_refused_for_them(server, send):
    server.set_fault("hang")
    calls = [send(2, prompts=1024)]
    wait_until(lambda: server.metric("queue_used_requests") == PLACES // 2)
    calls += [send(2), send(2, prompts=1024)]
    wait_until(lambda: server.metric("requests_waiting") + server.metric("queue_used_bytes") > 16e3)
    server.set_fault("")
    assert [len(call.result().sequences) for call in calls] == [1024, 1, 1024]


def test_the_largest_call_locks_out_no_other():
    queue = Queue(1024, 2**20)
    for jobs in (100, queue.capacity.jobs, 1000, *[1] * 1000):
        queue.take_place(Share(), jobs)
    with pytest.raises(CallError, match="sequences is full"):
        queue.take_place(Share(), queue.capacity.jobs)


def test_a_key_that_has_filled_the_queue_gives_way_to_another(server, send):
    server.set_fault("hang")
    first = send(2)
    wait_until(lambda: server.metric("requests_running"))
    loud = [send(2) for _ in range(PLACES - 1)]
    wait_until(lambda: server.metric("queue_used_requests") == PLACES)
    quiet = [send(2, key="b") for _ in range(PLACES)]
    wait_until(lambda: sum(call.done() for call in loud + quiet) == PLACES)
    assert server.metric("queue_used_requests") == PLACES
    server.set_fault("")
    for calls in ([first, *loud], quiet):
        assert Counter(call.code().name for call in calls) == {"OK": 4, "UNAVAILABLE": 4}


def test_the_log_has_the_priority_that_a_key_is_capped_at_and_what_became_of_the_call(server):
    def generate(key, prompts=1, **options):
        with server.client(api_key=key) as client:
            client.generate_batch(["a"] * prompts, model="chat", ignore_eos=True, **options)

    line = line_of(server, lambda: generate(KEYS["a"], 30, max_tokens=1, priority="high"))
    assert (line["priority"], line["requests"], line["finish_reason"]) == ("high", 30, "length")
    line = line_of(server, lambda: generate(KEYS["capped"], max_tokens=1, priority="high"))
    assert (line["priority"], line["status"], "peer" in line) == ("low", "OK", False)
    assert line_of(server, lambda: refusal(generate, KEYS["a"], top_p=2))["field"] == "top_p"
    assert "127.0.0.1" in line_of(server, lambda: refusal(generate, "wrong"))["peer"]


def test_a_drain_refuses_at_once_what_cannot_finish_and_finishes_the_rest(bundle):
    with (
        FaultyServer(bundle("llama-long"), "--drain-seconds", 60) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        generate = InferenceServiceStub(channel).Generate
        server.set_fault(0.05)
        generate(generation(20))
        endless, short = generate.future(generation(8000)), generate.future(generation(200))
        wait_until(lambda: server.metric("requests_running") == 2)
        server.set_fault("hang")
        server.process.send_signal(signal.SIGTERM)
        assert refusal(endless.result, 30)[:2] == ("UNAVAILABLE", "DRAINING")
        server.set_fault("")
        assert short.result().sequences and server.process.wait(30) == 0


def test_calls_that_are_open_when_a_drain_ends_are_refused_as_retriable(bundle):
    with (
        FaultyServer(bundle("llama-long"), "--drain-seconds", 2, "--http-api") as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        server.set_fault(0.01)
        request = generation(8000, kind=pb.GenerateStreamRequest)
        stream = InferenceServiceStub(channel).GenerateStream(request)
        body = {"prompt": "a", "max_tokens": 8000, "ignore_eos": True, "stream": True}
        events = server.post("/v1/completions", body).getresponse()
        next(stream)
        server.process.send_signal(signal.SIGTERM)
        assert refusal(list, stream)[:2] == ("UNAVAILABLE", "DRAINING")
        assert b'"DRAINING"' in events.read()[-200:] and server.process.wait(30) == 0
