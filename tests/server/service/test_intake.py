"""Who may be read, and when."""

import asyncio

from octavo.proto.v1 import MAX_MESSAGE_BYTES, SMALL_MESSAGE_BYTES
from octavo.server.service import intake
from octavo.server.service.intake import Bodies, Messages

LARGE = bytes(SMALL_MESSAGE_BYTES + 1)


class Senders:
    """gRPC calls, each of whose messages arrives when it is told to."""

    def __init__(self):
        self.messages, self.begun, self.calls, self._data = Messages(MAX_MESSAGE_BYTES), [], {}, {}

    async def open(self, name, stated=None, connection=None):
        self._data[name] = data = asyncio.Future()

        async def receive():
            self.begun.append(name)
            return await data

        read = self.messages.read(connection or name, stated, receive)
        self.calls[name] = asyncio.create_task(read)
        await settle()

    async def deliver(self, name, data):
        self._data[name].set_result(data)
        await settle(0.05)


async def settle(seconds=0.0):
    for _ in range(5):
        await asyncio.sleep(0)
    await asyncio.sleep(seconds)
    for _ in range(5):
        await asyncio.sleep(0)


def run_with_memory_growing(monkeypatch, test):
    sizes = iter(range(0, 2**50, 2**24))
    monkeypatch.setattr(intake, "_resident_bytes", lambda: next(sizes))
    asyncio.run(test(Senders()))


def test_large_messages_wait_unread_and_small_ones_go_ahead(monkeypatch):
    async def test(senders):
        await senders.open("earlier", connection="known")
        await senders.deliver("earlier", b"small")
        await senders.open("first")
        await senders.open("unsized", connection="known")
        for name in ("older", "newer", "gone"):
            await senders.open(name, MAX_MESSAGE_BYTES)
        await senders.open("sized", 100)
        senders.calls["gone"].cancel()
        await settle(0.25)
        assert senders.begun == ["earlier", "first", "sized"]
        for name in ("first", "unsized", "newer"):
            assert senders.begun[-1] in (name, "sized")
            await senders.deliver(name, LARGE)
        assert senders.begun[3:] == ["unsized", "newer", "older"]

    run_with_memory_growing(monkeypatch, test)


def test_a_backlog_that_proves_small_is_read_ever_more_at_a_time(monkeypatch):
    async def test(senders):
        for number in range(20):
            await senders.open(str(number))
        for done in range(4):
            assert len(senders.begun) == 2 * done + 1
            await senders.deliver(senders.begun[done], b"small")
        await senders.deliver(senders.begun[4], LARGE)
        assert len(senders.begun) == 9

    run_with_memory_growing(monkeypatch, test)


def test_full_room_lets_one_body_finish_and_small_ones_pass():
    async def test():
        bodies = Bodies(len(LARGE))
        with bodies.receiving() as first, bodies.receiving() as second:
            await bodies.add(first, len(LARGE))
            with bodies.receiving() as finishing:
                await bodies.add(finishing, len(LARGE))
                waiting = asyncio.create_task(bodies.add(second, len(LARGE)))
                with bodies.receiving() as small:
                    await asyncio.wait_for(bodies.add(small, 100), 5)
                await asyncio.wait_for(bodies.add(finishing, len(LARGE)), 5)
                assert not waiting.done()
            await asyncio.wait_for(waiting, 5)

    asyncio.run(test())
