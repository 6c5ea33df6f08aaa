"""gRPC and HTTP. Each turns a request into a task, and its result into a reply."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from octavo.server.errors import CallError

T = TypeVar("T")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def within(seconds: float, transfer: Awaitable[T], spent: float = 0) -> T:
    """Waits for a client to send or take one message, on which it has already `spent` so long."""
    try:
        async with asyncio.timeout(seconds - spent):
            return await transfer
    except TimeoutError as error:
        raise client_stalled(seconds) from error


def client_stalled(seconds: float) -> CallError:
    message = f"One message took the client over {seconds:g} s, the server's --client-timeout"
    return CallError("CLIENT_STALLED", message)
