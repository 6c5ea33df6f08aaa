"""Real servers whose replicas are processes of their own."""

import random
import re
import shutil
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from support.servers import (
    FREE_PORTS,
    FaultyServer,
    Server,
    assert_fails,
    octavo,
    refusal,
    wait_until,
)
from support.tiers import slow

LONG = {"max_tokens": 900, "ignore_eos": True}
PROMPTS = [f"{number} rain is {'very ' * number}wet" for number in range(24)]
OPTIONS = [
    {},
    {"num_beams": 3, "num_return_sequences": 2, "top_logprobs": 2},
    {"temperature": 0.9, "top_p": 0.9, "seed": 5, "num_return_sequences": 2},
    {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "min_tokens": 9},
    {"stop": ["e", "a "], "temperature": 1.5, "seed": 1},
    {"stop": ["e"], "num_beams": 2},
    {"regex": "[a-c]{3,9}"},
    {"choices": ["yes", "no"]},
]


def replicas_of(server):
    """The latest process of each."""
    pids = dict(re.findall(r"Replica (\d+) is process (\d+)", server.log))
    return [psutil.Process(int(pid)) for pid in pids.values()]


def wait_for_restarts(server, count):
    wait_until(lambda: server.metric("replica_restarts_total") == count)
    wait_until(lambda: server.log.count(" is process ") == server.metric("replicas") + count)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == "zombie"
    return True


def test_answers_are_the_same_with_one_replica_and_with_two(bundle):
    models, results = [bundle(name) for name in ("llama", "t5", "bert")], []
    for flags in ((), ("--replicas", 2)):
        with Server(*models, *flags, "--no-prefix-cache") as server, server.client() as client:
            answers = [
                client.generate_batch(PROMPTS, model=model, max_tokens=20, logprobs=True, **options)
                for model in ("llama", "t5")
                for options in OPTIONS
            ]
            chunks = list(client.stream("a", model="llama", max_tokens=60, ignore_eos=True))
            streamed = "".join(chunk.text for chunk in chunks)
            error = refusal(client.generate, "a", model="llama", regex="(")
            results.append((answers, streamed, client.classify(PROMPTS, model="bert"), error))
            server.wait_until_idle()
            assert server.metric("replicas_up", model="t5") == (2 if flags else 1)
            assert "Traceback" not in server.log
    assert results[0] == results[1]


def test_a_call_is_spread_over_the_replicas_and_a_known_prompt_returns_to_its_own(bundle):
    with FaultyServer(bundle("llama"), "--replicas", 2) as server, server.client() as client:
        first, second = ([token] * 500 for token in (7, 8))
        client.generate_batch([first, second], max_tokens=1)
        assert [client.generate(each, max_tokens=1).cached_tokens for each in (second, first)] == [
            496
        ] * 2
        server.set_fault(0.02)
        with ThreadPoolExecutor() as pool:  # one replica has only 256 rows
            batch = pool.submit(client.generate_batch, [f"{n}" for n in range(400)], **LONG)
            wait_until(lambda: server.metric("requests_running") == 400)
            client.close()
            assert batch.exception()
        server.check_recovers()


@pytest.mark.parametrize("kills", [2, slow(20)])
def test_a_client_that_retries_loses_no_call_when_replicas_are_killed(bundle, kills):
    with Server(bundle("llama"), "--replicas", 2) as server, server.client(retries=4) as client:
        options = {"max_tokens": 150, "ignore_eos": True}
        alone = {prompt: client.generate(prompt, **options).token_ids for prompt in PROMPTS}
        is_over, counts, seen = threading.Event(), Counter(), set(replicas_of(server))

        def call_in_turn(prompt):
            while not is_over.is_set():
                assert client.generate(prompt, **options).token_ids == alone[prompt]
                counts[prompt] += 1

        with ThreadPoolExecutor(12) as pool:
            callers = [pool.submit(call_in_turn, prompt) for prompt in PROMPTS[:12]]
            try:
                for number in range(kills):
                    answered, tokens = counts.total(), server.metric("output_tokens_total")
                    wait_until(lambda: counts.total() > answered + 12)  # noqa: B023
                    random.Random(number).choice(replicas_of(server)).kill()
                    wait_for_restarts(server, number + 1)
                    assert server.metric("output_tokens_total") > tokens
                    assert server.get("/ready")[0] == 200
                    seen.update(replicas_of(server))
            finally:
                is_over.set()
            for caller in callers:
                caller.result()
        server.wait_until_idle()
        print(counts.total(), "calls,", server.metric("refusals_total"), "tried again")
        assert server.metric("refusals_total", reason="WORKER_FAILED") >= kills
        assert "Traceback" not in server.log
        replicas_of(server)[0].suspend()
        server.process.kill()
        wait_until(lambda: all(map(has_ended, seen)), 10)


def test_the_only_replica_is_not_ready_until_it_is_back_and_a_stalled_one_is_replaced(bundle):
    flags = "--replicas", 1, "--stall-seconds", 2
    with FaultyServer(bundle("llama"), *flags) as server, server.client() as client:
        expected = client.generate("a", max_tokens=5)
        server.set_fault("hang")
        assert refusal(client.generate, "a")[:2] == ("UNAVAILABLE", "WORKER_FAILED")
        assert (server.get("/ready")[0], server.get("/health")[0]) == (503, 200)
        server.set_fault("")
        with server.client(retries=4) as patient:
            assert patient.generate("a", max_tokens=5) == expected
        assert "Replica 1 has stood still" in server.log

        wait_for_restarts(server, 1)
        server.set_fault("fail")
        assert refusal(client.generate, "a")[:2] == ("INTERNAL", "STEP_FAILED")
        server.set_fault("")
        assert client.generate("a", max_tokens=5) == expected


def test_a_replica_does_not_start_again_on_another_bundle(bundle, tmp_path):
    folder = shutil.copytree(bundle("llama"), tmp_path / "served")
    with Server(folder, "--replicas", 1) as server, server.client() as client:
        expected = client.generate("a", max_tokens=5)
        folder.rename(tmp_path / "first")
        shutil.copytree(bundle("gpt2"), folder)
        replicas_of(server)[0].kill()
        wait_until(lambda: server.get("/health")[0] == 503)
        wait_until(lambda: "no longer the bundle that the server started with" in server.log)
        assert refusal(client.generate, "a")[0] == "UNAVAILABLE"
        shutil.rmtree(folder)
        (tmp_path / "first").rename(folder)
        wait_until(lambda: server.get("/ready")[0] == 200)
        assert client.generate("a", max_tokens=5) == expected


def test_a_replica_starts_again_without_a_model_whose_folder_has_gone(bundle, tmp_path):
    folder = shutil.copytree(bundle("bert"), tmp_path / "bert")
    with Server(bundle("llama"), folder, "--replicas", 1) as server, server.client() as client:
        shutil.rmtree(folder)
        replicas_of(server)[0].kill()
        wait_until(lambda: server.metric("replica_restarts_total", model="llama"))
        assert client.generate("a", model="llama", max_tokens=5).token_ids
        assert refusal(client.classify, ["a"], model="bert")[:2] == ("UNAVAILABLE", "ENGINE_DOWN")
        assert server.get("/health")[0] == 503


def test_replicas_outlast_a_pause_of_the_server_and_leave_without_losing_a_call(bundle):
    flags = "--replicas", 2, "--stall-seconds", 2, "--max-queue", 2
    with FaultyServer(bundle("llama"), *flags) as server, server.client() as client:
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        server.process.send_signal(signal.SIGCONT)
        server.set_fault(0.01)
        with ThreadPoolExecutor() as pool:  # a wave for each sample, all on the first replica
            options = {"temperature": 1, "num_return_sequences": 128, "max_tokens": 1}
            call = pool.submit(client.generate, "a", **options)
            wait_until(lambda: server.metric("output_tokens_total"))
            replicas_of(server)[0].terminate()
            assert len(call.result().sequences) == 128
        wait_for_restarts(server, 1)
        assert "ERROR" not in server.log


def test_open_calls_drain_when_every_process_gets_sigterm(bundle):
    with FaultyServer(bundle("llama"), "--replicas", 2) as server, server.client() as client:
        server.set_fault(0.01)
        streams = [client.stream(prompt, max_tokens=150, ignore_eos=True) for prompt in "ab"]
        for stream in streams:
            next(stream)
        replicas = replicas_of(server)
        for process in (server.process, *replicas):
            process.send_signal(signal.SIGTERM)
        assert [list(stream)[-1].finish_reason for stream in streams] == ["length"] * 2
        assert server.process.wait(30) == 0
        assert all(map(has_ended, replicas))
        assert "ERROR" not in server.log


def test_a_replica_that_cannot_start_stops_the_server_with_its_cause(bundle):
    flags = "--replicas", 2, "--kv-cache-size", "1KiB", *FREE_PORTS
    assert_fails(octavo("serve", bundle("llama"), *flags), "Raise --kv-cache-size")
