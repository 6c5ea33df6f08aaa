import asyncio

from octavo.server.transports.gathering import Gathering


def test_only_a_flood_waits_and_a_call_that_leaves_holds_up_no_other():
    async def arrive():
        gathering = Gathering()
        assert not any(gathering.turn(n / 1e4, open_calls=3) for n in range(9))
        assert not any(gathering.turn(1 + n, open_calls=500) for n in range(9))
        gone, *others = (gathering.turn(9 + n / 1e4, open_calls=500) for n in range(1, 9))
        gone.cancel()
        await asyncio.wait_for(asyncio.gather(*others), 30)
        assert not gathering.turn(20, open_calls=500)

    asyncio.run(arrive())
