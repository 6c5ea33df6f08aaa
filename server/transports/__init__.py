"""gRPC and HTTP. Each turns a request into a task, and its result into a reply."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

from octavo.server.errors import CallError

T = TypeVar("T")


class Converted(Sequence[T]):
    """Converts an item only when it is read, so that too many are refused before any costs time."""

    def __init__(self, items: Sequence[Any], convert: Callable[[int, Any], T]) -> None:
        self._items, self._convert = items, convert

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return map(self._convert, range(len(self)), self._items)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        if isinstance(found, range):
            return [self[each] for each in found]
        return self._convert(found, self._items[found])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def within(seconds: float, transfer: Awaitable[T]) -> T:
    """Waits for a client to send or take one message."""
    try:
        async with asyncio.timeout(seconds):
            return await transfer
    except TimeoutError as error:
        message = f"One message took the client over {seconds:g} s, the server's --client-timeout"
        raise CallError("CLIENT_STALLED", message) from error
