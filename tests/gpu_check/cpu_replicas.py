"""Times the CPU path on all cores, as one replica and as several."""

from statistics import median

import numpy as np

from gpu_check import models
from gpu_check.clients import Clients
from gpu_check.machine import CORES
from gpu_check.server import Server

_REPLICAS = (1, 2, 4, 8)
_ROUNDS = 3


def measure(setup, results):
    """It sets no target. Where there are more replicas than cores, it shows only that they work."""
    model = setup.t5_small or models.folder_of(setup, "t5-base", "checkpoint")
    crowd, length = (8, 8) if setup.tiny else (512, 32)
    for count in _REPLICAS[:2] if setup.tiny else _REPLICAS:
        results.attempt(f"{count} replicas", _measure, setup, model, count, crowd, length)


def _measure(setup, model, count, crowd, length):
    clients, random = Clients(min(4, max(1, CORES // 4))), np.random.default_rng(0)

    def rate(streams):
        prompts = random.integers(300, 1000, (streams, length)).tolist()
        calls, _ = clients.call(prompts, {"max_tokens": length, "ignore_eos": True})
        assert [call.tokens for call in calls] == [length] * streams
        seconds = max(call.ended for call in calls) - min(call.started for call in calls)
        return streams * length / seconds

    with Server(setup, model, "--device", "cpu", "--replicas", str(count)) as server:
        server.wait_until_ready()
        clients.connect(server.address)
        rate(crowd)
        return {
            "tokens_a_second": median(rate(crowd) for _ in range(_ROUNDS)),
            "one_stream_tokens_a_second": median(rate(1) for _ in range(_ROUNDS)),
            "passed": server.metrics()["replicas_up"] == count,
        }
