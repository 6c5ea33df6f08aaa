"""The part of a gRPC channel that the stub uses, over a socket to a process of its own."""

import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from octavo.local._child import Child
from octavo.local._errors import LoadError, LocalRpcError
from octavo.local._messages import TIMED_OUT, Failure, Order, Request, receive, send

_CLOSED = Failure("CANCELLED", "", "The LocalClient was closed")


class LocalChannel:
    """Making one loads the models. It closes when it is collected, and when Python exits."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._calls = _Calls(settings)
        self._finalizer = weakref.finalize(self, self._calls.close)

    def close(self) -> None:
        self._finalizer()

    def unary_stream(self, path: str, **codecs: Any) -> Callable[..., "_Call"]:
        return partial(self._start, path.rpartition("/")[2], codecs["response_deserializer"])

    stream_stream = unary_stream

    def unary_unary(self, path: str, **codecs: Any) -> Callable[..., Any]:
        start = self.unary_stream(path, **codecs)

        def ask(request: Any, **how: Any) -> Any:
            call = start(request, **how)
            try:
                (reply,) = call
            finally:
                call.cancel()
            return reply

        return ask

    def _start(
        self,
        method: str,
        parse: Callable[[bytes], Any],
        request: Any,
        timeout: float | None = None,
        metadata: object = (),  # a key and a size, which only a server needs
    ) -> "_Call":
        deadline = (
            None if timeout is None or timeout == math.inf else time.monotonic() + float(timeout)
        )
        messages = request if isinstance(request, Iterator) else [request]
        parts = [message.SerializeToString() for message in messages]
        return _Call(self._calls, Request(method, parts, deadline), parse)


class _Call:
    """Gives its replies as they come."""

    def __init__(self, calls: "_Calls", request: Request, parse: Callable[[bytes], Any]) -> None:
        self._deadline, self._parse = request.deadline, parse
        self._events = SimpleQueue[bytes | Failure | None]()
        self.cancel = partial(calls.cancel, calls.open(request, self._events))

    def __iter__(self) -> Iterator[Any]:
        while isinstance(event := self._next_event(), bytes):
            yield self._parse(event)
        if event:
            raise LocalRpcError(*event)

    def _next_event(self) -> bytes | Failure | None:
        if self._deadline is None:
            return self._events.get()
        left = min(max(0, self._deadline - time.monotonic()), threading.TIMEOUT_MAX)
        with suppress(Empty):
            return self._events.get(timeout=left)
        return TIMED_OUT


class _Calls:
    """The open calls of one process.

    Callers touch only a dict and queues, and take no lock. So neither a KeyboardInterrupt nor a
    collected stream, which may come at any line, can leave a lock held or a message half sent.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._open: dict[int, SimpleQueue[bytes | Failure | None]] = {}
        self._orders = SimpleQueue[Order | None]()
        self._numbers, self._pid = itertools.count(), os.getpid()
        self._is_closed = False
        self._ending: Failure | None = None  # of every call, once the process has gone
        self._child = Child()
        self._messages = receive(self._child.connection)
        try:
            self._load(settings)
        except BaseException:
            self._child.end()
            self._messages.close()
            self._child.connection.close()
            raise
        self._threads = [
            threading.Thread(target=work, name="octavo-local", daemon=True)
            for work in (self._send_orders, self._receive_events)
        ]
        for thread in self._threads:
            thread.start()

    def open(self, request: Request, events: SimpleQueue[bytes | Failure | None]) -> int:
        if self._is_closed:
            raise ValueError("This LocalClient is closed. Make a new one.")
        if os.getpid() != self._pid:
            raise RuntimeError(
                "This LocalClient belongs to the process that made it. Share it between threads, "
                "or make one in each process."
            )
        self._open[number := next(self._numbers)] = events
        if self._ending:  # read after the line above, so that one of the two threads ends the call
            events.put(self._ending)
        else:
            self._orders.put((number, request))
        return number

    def cancel(self, number: int) -> None:
        if self._open.pop(number, None) and not self._ending:
            self._orders.put((number, None))

    def close(self) -> None:
        self._is_closed = True
        if os.getpid() != self._pid:  # a fork that exits leaves the models to its parent
            return
        self._child.end()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(timeout=1)  # a collection may call this from a thread that it waits for

    def _load(self, settings: Mapping[str, Any]) -> None:
        send(self._child.connection, settings)
        outcome = next(self._messages, LoadError())
        if isinstance(outcome, LoadError):
            self._child.end()
            cause = str(outcome) or f"The models' process {self._child.cause_of_end()}."
            raise LoadError("\n".join([cause, *self._child.errors]))
        if outcome:
            raise outcome

    def _send_orders(self) -> None:
        while True:
            orders = [self._orders.get()]
            orders += [self._orders.get() for _ in range(self._orders.qsize())]
            if None in orders:
                self._child.connection.close()
                return
            send(self._child.connection, orders)

    def _receive_events(self) -> None:
        for number, event in itertools.chain.from_iterable(self._messages):
            find = self._open.get if isinstance(event, bytes) else self._open.pop
            if events := find(number, None):
                events.put(event)
        self._ending = _CLOSED if self._is_closed else self._loss()
        for events in self._open.copy().values():
            events.put(self._ending)
        self._orders.put(None)

    def _loss(self) -> Failure:
        self._child.end()
        message = f"The models' process {self._child.cause_of_end()}. Make a new LocalClient."
        return Failure("UNAVAILABLE", "ENGINE_DOWN", message)
