"""A model's bounded queue. The event loop does its own counting, so a refusal waits for no step."""

from dataclasses import dataclass

from octavo.server.errors import CallError


@dataclass(slots=True)
class Share:
    """An amount of a queue."""

    requests: int = 0
    bytes: int = 0


class Queue:
    """A call holds its share from its arrival to its last byte, waiting or running."""

    def __init__(self, capacity: Share) -> None:
        self.capacity = capacity
        self.used = Share()

    def take(self, held: Share, requests: int = 0, size: int = 0) -> None:
        """Adds to what a call holds."""
        capacity, used = self.capacity, self.used
        if held.requests + requests > capacity.requests:
            raise CallError(
                "EXCEEDS_QUEUE",
                f"{held.requests + requests} requests in one call exceed the queue of "
                f"{capacity.requests}. Send fewer, or raise the server's --max-queue.",
            )
        if held.bytes + size > capacity.bytes:
            raise CallError(
                "EXCEEDS_QUEUE",
                f"A call of {held.bytes + size} bytes exceeds the queue of {capacity.bytes}. "
                "Send less, or raise the server's --max-queue-bytes.",
            )
        if used.requests + requests > capacity.requests:
            raise CallError(
                "QUEUE_FULL", f"The queue of {capacity.requests} requests is full. Retry soon."
            )
        if used.bytes + size > capacity.bytes:
            raise CallError(
                "QUEUE_FULL", f"The queue of {capacity.bytes} bytes is full. Retry soon."
            )
        for share in (held, used):
            share.requests += requests
            share.bytes += size

    def grow(self, held: Share, needed: int, useful: int) -> None:
        """Brings a call's places up to those that it needs, and then towards those it could use."""
        self.take(held, max(0, needed - held.requests))
        spare = (self.capacity.requests - self.used.requests) // 2  # the rest is for other calls
        self.take(held, max(0, min(useful - held.requests, spare)))

    def give_back(self, held: Share) -> None:
        self.used.requests -= held.requests
        self.used.bytes -= held.bytes
