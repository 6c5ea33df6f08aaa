"""A model's bounded queue. The event loop does its own counting, so a refusal waits for no step."""

from collections import Counter
from dataclasses import dataclass

from octavo.engine.jobs import WEIGHTS, Priority
from octavo.server.errors import CallError
from octavo.server.limits import JOBS_PER_PLACE, LEAST_JOBS

FlowName = tuple[str, Priority]  # a key's name, and a priority


@dataclass(slots=True)
class Share:
    """An amount of a queue."""

    requests: int = 0  # places, for jobs that are in the engine
    bytes: int = 0
    jobs: int = 0  # with those that wait for a later wave
    flow: FlowName = ("", "normal")


class Queue:
    """A call holds its bytes and a place from its arrival to its last byte, waiting or running."""

    def __init__(self, places: int, size: int) -> None:
        self.capacity = Share(places, size, max(LEAST_JOBS, JOBS_PER_PLACE * places))
        self.used = Share()
        self._places = Counter[FlowName]()

    @property
    def is_full(self) -> bool:
        return self.used.requests >= self.capacity.requests

    def check_size(self, size: int) -> None:
        if size > self.capacity.bytes:
            raise CallError(
                "EXCEEDS_QUEUE",
                f"A call of {size} bytes or more exceeds the queue of {self.capacity.bytes}. "
                "Send less, or raise the server's --max-queue-bytes.",
            )

    def take_bytes(self, held: Share, size: int) -> None:
        self.check_size(held.bytes + size)
        if self.used.bytes + size > self.capacity.bytes:
            raise _full(f"{self.capacity.bytes} bytes")
        held.bytes += size
        self.used.bytes += size

    def take_place(self, held: Share, jobs: int) -> None:
        """A call's first. It needs no more, however many jobs it has."""
        if jobs > self.capacity.jobs:
            raise CallError(
                "EXCEEDS_QUEUE",
                f"A call may come to {self.capacity.jobs} sequences, and this one has {jobs}. "
                "Send fewer, or raise the server's --max-queue.",
            )
        if self.is_full:
            raise self.no_place()
        # Small calls are bounded by their places, and the largest leaves room for one like it.
        if jobs > JOBS_PER_PLACE and self.used.jobs + jobs > 2 * self.capacity.jobs:
            raise _full(f"{2 * self.capacity.jobs} sequences")
        held.jobs += jobs
        self.used.jobs += jobs
        self._set_places(held, 1)

    def resize(self, held: Share, needed: int, wanted: int) -> int:
        """Gives a call up to half of the places that others leave, and returns what it has."""
        half = (self.capacity.requests - self.used.requests + held.requests) // 2
        self._set_places(held, max(1, needed, min(wanted, half)))
        return held.requests

    def crowding(self, flow: FlowName) -> FlowName | None:
        """The flow that holds most places for its priority, if it would still after losing one."""
        most = max(self._places, key=lambda name: self._places[name] / WEIGHTS[name[1]])
        left, gained = self._places[most] - 1, self._places[flow] + 1
        return most if left / WEIGHTS[most[1]] >= gained / WEIGHTS[flow[1]] else None

    def give_back(self, held: Share) -> None:
        self._set_places(held, 0)
        self.used.bytes -= held.bytes
        self.used.jobs -= held.jobs
        held.bytes = held.jobs = 0

    def no_place(self) -> CallError:
        return _full(f"{self.capacity.requests} requests")

    def _set_places(self, held: Share, places: int) -> None:
        self.used.requests += places - held.requests
        self._places[held.flow] += places - held.requests
        held.requests = places


def _full(capacity: str) -> CallError:
    return CallError("QUEUE_FULL", f"The queue of {capacity} is full. Retry soon.")
