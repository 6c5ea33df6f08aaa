"""What a second replica adds to a server's proportional memory."""

import psutil

from benchmarks.processes import Server
from octavo.client import Client

_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def measure() -> None:
    one, two = (_megabytes(replicas) for replicas in (1, 2))
    print(f"memory, {_MODEL}: {one:.0f} MB with one replica, and {two - one:.0f} more with two")


def _megabytes(replicas: int) -> float:
    """After a few short answers from each, whose pages of the cache are counted too."""
    with Server(_MODEL, "--replicas", str(replicas)) as server, Client(server.address) as client:
        client.generate_batch([f"{number} is" for number in range(4 * replicas)], max_tokens=8)
        front = psutil.Process(server.pid)
        return sum(each.memory_full_info().pss for each in (front, *front.children())) / 1e6
