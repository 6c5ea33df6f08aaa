import asyncio
import threading

import pytest

from octavo.export.store import BundleStore
from octavo.proto.v1.options import Options
from octavo.server.models.registry import Registry
from octavo.server.models.starting import load_models
from octavo.server.service.access import Access
from octavo.server.service.calls import Call
from octavo.server.service.service import Service
from octavo.server.settings import Settings
from octavo.server.tasks.generate import Generate


def with_service(bundle, use):
    async def run():
        models = [f"{name}={bundle('llama')}" for name in ("m", "other")]
        settings = Settings(models=models, kv_cache_size="8MiB")
        await load_models(registry := Registry(settings), settings, BundleStore())
        service = Service(registry, settings, Access(None), repr)
        try:
            return await use(service)
        finally:
            service.close()
            registry.close()

    return asyncio.run(run())


async def generate(service, prompts, **options):
    with service.serving(call := Call.arriving("Generate", {}, None)):
        task = Generate(service.route(call, "m", Generate), prompts, Options(**options))
        return await asyncio.wait_for(service.run(call, task, list), 60)


@pytest.mark.parametrize(
    ("busy_lane", "prompts"),
    [(("worker", "m"), ["a"]), (("worker", "other"), ["a", "b"]), (("bulk", "m"), ["a", "b"])],
    ids=["a reply and inputs", "another model's inputs", "large inputs"],
)
def test_a_call_does_not_wait_for_another_kind_of_work(bundle, busy_lane, prompts):
    (lane, model), released = busy_lane, threading.Event()

    async def ask(service):
        busy = asyncio.gather(*(service.lanes.run(lane, released.wait, model) for _ in range(16)))
        try:
            return await generate(service, prompts, max_tokens=20, ignore_eos=True, logprobs=True)
        finally:
            released.set()
            await busy

    assert len(with_service(bundle, ask)[0].logprobs) == 20


def test_tokenizing_stops_when_its_call_ends(bundle, monkeypatch):
    encoded, has_begun, has_ended = [], threading.Event(), threading.Event()

    async def ask(service):
        def encode(field, *arguments):
            encoded.append((field, real(field, *arguments)))
            has_begun.set()
            has_ended.wait()
            return encoded[-1][1]

        real = service.registry.models["m"].current.model.prompts.encode
        monkeypatch.setattr(service.registry.models["m"].current.model.prompts, "encode", encode)
        call = asyncio.ensure_future(generate(service, ["a"] * 100))
        await asyncio.to_thread(has_begun.wait)
        call.cancel()
        await asyncio.wait([call])
        has_ended.set()

    with_service(bundle, ask)
    assert [field for field, _ in encoded] == ["prompts[0]"]
