import asyncio
import threading

from octavo.proto.v1.options import Options
from octavo.server.models.loading import load_models
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.tasks.generate import Generate


def test_a_large_reply_does_not_wait_for_other_callers_inputs(bundle):
    settings, released = Settings(kv_cache_size="8MiB"), threading.Event()
    options = Options(max_tokens=20, ignore_eos=True, logprobs=True)

    async def ask():
        service = Service(load_models({"m": bundle("llama")}, settings), settings, None, repr)
        busy = asyncio.gather(*(service.lanes.run("worker", released.wait) for _ in range(16)))
        try:
            with service.serving(call := Call.arriving("Generate", {}, None)):
                task = Generate(service.route(call, "m", Generate), ["a"], options)
                return await asyncio.wait_for(service.run(call, task, list), 60)
        finally:
            released.set()
            await busy
            service.close()

    (piece,) = asyncio.run(ask())
    assert len(piece.logprobs) == 20
