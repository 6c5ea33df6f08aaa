"""What a second replica adds to a server's proportional memory."""

import psutil

from benchmarks.processes import Server
from benchmarks.workloads import SMOL
from octavo.client import Client

_MODELS = SMOL, "HuggingFaceTB/SmolLM2-360M-Instruct"


def measure() -> None:
    for model in _MODELS:
        one, two = (_megabytes(model, replicas) for replicas in (1, 2))
        print(f"memory, {model}: {one:.0f} MB with one replica, and {two - one:.0f} more with two")


def _megabytes(model: str, replicas: int) -> float:
    """After a few short answers from each, whose pages of the cache are counted too."""
    with Server(model, "--replicas", str(replicas)) as server, Client(server.address) as client:
        client.generate_batch([f"{number} is" for number in range(4 * replicas)], max_tokens=8)
        front = psutil.Process(server.pid)
        return sum(each.memory_full_info().pss for each in (front, *front.children())) / 1e6
