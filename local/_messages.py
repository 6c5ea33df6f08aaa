"""What passes between a LocalClient and its process. Both ends are the same installed code.

The client sends its settings, and the process answers None, or the exception that kept it from
loading. Then the client sends lists of orders, and the process lists of events.
"""

import pickle
import socket
from collections.abc import Generator
from contextlib import suppress
from typing import Any, NamedTuple

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # an application may let that signal end it


class Request(NamedTuple):
    method: str
    parts: list[bytes]  # one message, or those of an upload
    deadline: float | None  # on the monotonic clock, which processes share


class Failure(NamedTuple):
    status: str
    reason: str  # empty where gRPC itself would have ended the call
    message: str
    field: str | None = None


TIMED_OUT = Failure("DEADLINE_EXCEEDED", "", "Deadline Exceeded")

# Each starts with its call's number.
Order = tuple[int, Request | None]  # None cancels the call
Event = tuple[int, bytes | Failure | None]  # a reply or a chunk, or else the call's end


def send(connection: socket.socket, message: object) -> None:
    """One thread sends. If the other end has gone, the thread that receives will see it."""
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    with suppress(OSError):
        connection.sendall(data, _NO_SIGPIPE)


def receive(connection: socket.socket) -> Generator[Any, None, None]:
    """Each message, until the other end has gone."""
    with suppress(EOFError, OSError, pickle.UnpicklingError), connection.makefile("rb") as stream:
        while True:
            yield pickle.load(stream)
