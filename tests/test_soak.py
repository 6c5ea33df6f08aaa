"""Mixed traffic for a long time: every answer is the one given alone, and nothing leaks."""

import asyncio
import random
from collections import Counter

import grpc
import psutil
import pytest

from octavo.client import AsyncClient
from octavo.export.verify.samples import built_in_lines
from support.checkpoints import MINILM, SMOL, T5_SMALL
from support.servers import Server

WORDS = " ".join(built_in_lines()).split()
DECODINGS = [
    {},
    {"num_beams": 3},
    {"temperature": 0.9, "top_p": 0.9, "seed": 5, "num_return_sequences": 2},
    {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "stop": ["e"]},
]
BAD_INPUT = [{"top_p": float("nan")}, {"max_tokens": 10**6}, {"model": "gone"}, {"stop": [""]}]


def make_request(rng, models):
    """Its model, its method, its text and its options."""
    model = rng.choice(list(models))
    start = rng.randrange(0, len(WORDS) - 40, 20)  # so that many share a prefix
    text = " ".join(WORDS[start : start + rng.randint(1, 30)])
    if models[model] != "generate":
        return model, models[model], text, {}
    options = rng.choice(DECODINGS) | {"max_tokens": rng.randint(1, 8 if "/" in model else 40)}
    streams = "num_beams" not in options and rng.random() < 0.5
    return model, "stream" if streams else "generate", text, options


async def ask(client, request, **changes):
    model, method, text, options = request
    options = {"model": model} | options | changes
    if method == "generate":
        result = await client.generate(text, **options)
        return [(sequence.text, sequence.token_ids) for sequence in result.sequences]
    if method == "stream":
        chunks = sorted([c async for c in client.stream(text, **options)], key=lambda c: c.index)
        return "".join(c.text for c in chunks), [token for c in chunks for token in c.token_ids]
    result = await getattr(client, method)([text, text[:9]], truncate=True, **options)
    return result.tolist() if method == "embed" else result


async def traffic(client, rng, cases, count, endings):
    numbers = iter(range(count))

    async def one():
        (request, alone), fate = rng.choice(cases), rng.random()
        is_bad = fate < 0.1 and request[1] in ("generate", "stream")
        changes = rng.choice(BAD_INPUT) if is_bad else {}
        if 0.1 <= fate < 0.2:
            changes = {"timeout": rng.uniform(0.001, 0.1)}
        changes = changes | {"priority": rng.choice(["low", "normal", "high"])}
        try:
            async with asyncio.timeout(rng.uniform(0, 0.1) if fate > 0.9 else 300):
                answer = await ask(client, request, **changes)
        except TimeoutError:
            assert fate > 0.9
            return "CANCELLED"
        except grpc.RpcError as error:
            allowed = {"DEADLINE_EXCEEDED", "UNAVAILABLE"} if "timeout" in changes else set()
            assert error.code().name in ({"INVALID_ARGUMENT", "NOT_FOUND"} if is_bad else allowed)
            return error.code().name
        assert not is_bad and answer == alone, request
        return "OK"

    async def in_turn():
        for _ in numbers:
            endings.update([await one()])

    await asyncio.gather(*(in_turn() for _ in range(32)))


def resident_bytes(process):
    return sum(each.memory_info().rss for each in (process, *process.children()))


def soak(server, models, count):
    rng, endings, process = random.Random(0), Counter(), psutil.Process(server.process.pid)

    async def run():
        async with AsyncClient(server.address, retries=0) as client:
            requests = [make_request(rng, models) for _ in range(count // 25)]
            cases = [(request, await ask(client, request)) for request in requests]
            await traffic(client, rng, cases, count // 5, endings)
            warm = resident_bytes(process)
            await traffic(client, rng, cases, count - count // 5, endings)
            return warm, resident_bytes(process)

    warm, last = asyncio.run(run())
    server.wait_until_idle()
    preemptions = server.metric("preemptions_total")
    print(dict(endings), f"{preemptions:.0f} pre-emptions; {warm / 1e6:.1f} to {last / 1e6:.1f} MB")
    assert (endings.total(), len(endings)) == (count, 6)
    assert preemptions and server.metric("prefix_hit_tokens_total")
    assert last < 1.05 * warm
    assert "Traceback" not in server.log, server.log.partition("Traceback")[2][:2000]


@pytest.mark.slow
def test_memory_levels_off_over_5000_requests(bundle):
    models = {"llama": "generate", "t5": "generate", "bert": "classify", "bert-tag": "tag"}
    with Server(*(bundle(name, "int8") for name in models), "--kv-cache-size", "440KiB") as server:
        soak(server, models, 5000)


@pytest.mark.soak
@pytest.mark.parametrize(
    "flags",
    [("--kv-cache-size", "48MiB"), ("--kv-cache-size", "64MiB", "--replicas", 2)],
    ids=["one process", "two replicas"],
)
def test_20000_requests_with_real_models_among_them(bundle, flags):
    models = dict.fromkeys([T5_SMALL, SMOL, "llama", "t5", "bart", "gpt2"], "generate")
    models |= {MINILM: "embed", "bert": "classify", "bert-tag": "tag"}
    with Server(*(bundle(name, "int8") for name in models), *flags) as server:
        soak(server, models, 20_000)
