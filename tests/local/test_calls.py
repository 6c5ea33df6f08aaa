"""A LocalClient's calls are a server's."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import numpy as np
import psutil
import pytest
from google.rpc import error_details_pb2, status_pb2

from octavo.local import LocalClient
from support.checkpoints import T5_SMALL
from support.programs import PROMPT, TRANSLATION
from support.servers import refusal, wait_until

pytestmark = pytest.mark.xdist_group("local")

ENDLESS = {"model": "t5", "max_tokens": 500, "ignore_eos": True}
TEXTS = ["The house.", "A garden, in the rain."]


@pytest.fixture(scope="module")
def local(bundle):
    tiny = {"tiny": "llama", "masked": "xlm-roberta", "prompted": "sentence-qwen3"}
    tiny |= {name: name for name in ("bert", "roberta", "bert-tag", "bert-answer")}
    models = [f"{name}={bundle(model)}" for name, model in tiny.items()]
    with LocalClient(f"t5={bundle(T5_SMALL, 'auto')}", *models) as opened:
        yield opened


def uncached(result):
    """What the prefix cache supplies depends on earlier calls."""
    return [replace(each, cached_tokens=0) for each in result.sequences], result.digest


@pytest.mark.parametrize(
    "ask",
    [
        lambda c: uncached(c.generate(PROMPT, model="t5", num_beams=3, num_return_sequences=2)),
        lambda c: uncached(c.generate([2, 7], model="tiny", temperature=1, seed=4, top_logprobs=2)),
        lambda c: "".join(chunk.text for chunk in c.stream(PROMPT, model="t5", priority="high")),
        lambda c: c.translate("Good morning.\n\nA snowman: ☃.", target="de", model="t5"),
        lambda c: c.score(PROMPT, target="Hallo.", model="t5"),
        lambda c: c.attention("a b", layers=[0], model="tiny").maps[0].weights.tolist(),
        lambda c: c.embed(TEXTS, model="prompted").tolist(),
        lambda c: c.classify(TEXTS, model="bert"),
        lambda c: c.rerank("Where?", TEXTS, model="roberta"),
        lambda c: c.tag(TEXTS, model="bert-tag"),
        lambda c: c.answer("Where?", context=TEXTS[1], model="bert-answer"),
        lambda c: c.fill_mask("A [MASK].", model="masked"),
        lambda c: c.tokenize(PROMPT, model="t5"),
        lambda c: [model for model in c.list_models() if model.name == "t5"],
    ],
)
def test_it_gives_the_servers_answers(local, client, ask):
    assert ask(local) == ask(client)


@pytest.mark.parametrize(
    "ask",
    [
        lambda c: c.generate(PROMPT, model="t5", top_p=7),
        lambda c: c.generate(PROMPT, model="t5", priority="urgent"),
        lambda c: next(c.stream("word " * 5000, model="t5")),
        lambda c: c.embed(TEXTS, model="t5"),
    ],
)
def test_it_gives_the_servers_errors(local, client, ask):
    def failure(caller):
        with pytest.raises(grpc.RpcError) as caught:
            ask(caller)
        error, info = caught.value, error_details_pb2.ErrorInfo()
        details = dict(error.trailing_metadata())["grpc-status-details-bin"]
        assert status_pb2.Status.FromString(details).details[0].Unpack(info)
        return error.code(), error.details(), info, details

    assert failure(local) == failure(client)


def test_an_error_speaks_of_no_server(local):
    status, reason, message = refusal(local.generate, PROMPT, model="other")
    assert (status, reason) == ("NOT_FOUND", "UNKNOWN_MODEL")
    assert "This LocalClient has t5, tiny" in message


def test_warnings_about_answers_reach_the_caller(local, caplog):
    (warning,) = local.generate("translate English to German: ☃", model="t5").warnings[:1]
    assert warning.kind == "lost_character"
    with caplog.at_level(logging.WARNING, "octavo.client"):
        local.tokenize("☃", model="t5")
    assert "Input 0" in caplog.text


def is_idle(local):
    """Its process then uses next to no CPU."""
    process = psutil.Process(local._channel._calls._child._process.pid)
    return process.cpu_percent(0.3) < 10


@pytest.mark.parametrize("ending", ["timeout", "closed stream", "dropped stream"])
def test_a_call_that_is_given_up_stops_its_work(local, ending):
    many = ENDLESS | {"temperature": 1, "num_return_sequences": 128}
    if ending == "timeout":
        assert refusal(local.generate, PROMPT, timeout=0.2, **many)[0] == "DEADLINE_EXCEEDED"
    else:
        stream = local.stream(PROMPT, **many)
        assert next(stream).finish_reason is None
        if ending == "closed stream":
            stream.close()
        del stream
    wait_until(lambda: is_idle(local), seconds=3)
    assert local.generate(PROMPT, model="t5").text == TRANSLATION


def test_a_short_call_is_answered_while_another_threads_runs(local):
    stream = local.stream(PROMPT, **ENDLESS)
    next(stream)
    with ThreadPoolExecutor(1) as pool:
        rest = pool.submit(list, stream)
        assert local.generate(PROMPT, model="t5").text == TRANSLATION
        assert not rest.done()
    assert rest.result()[-1].finish_reason == "length"


def test_more_calls_than_a_server_queues_each_get_their_own_answer(local):
    prompts = [[2 + number % 40, 2 + number // 40] for number in range(1200)]
    options = {"model": "tiny", "max_tokens": 4, "temperature": 0}
    together = threading.Barrier(len(prompts))

    def ask(prompt):
        together.wait()
        return local.generate(prompt, **options).token_ids

    with ThreadPoolExecutor(len(prompts)) as pool:
        answers = [*pool.map(ask, prompts)]
    assert answers == [each.token_ids for each in local.generate_batch(prompts, **options)]
    assert len({tuple(each) for each in answers}) > 10


def test_one_call_takes_more_inputs_than_a_servers_would(local):
    texts = [f"text {number}" for number in range(3000)]
    vectors = local.embed(texts, model="prompted")
    assert len(vectors) == 3000
    np.testing.assert_array_equal(vectors[-2:], local.embed(texts[-2:], model="prompted"))
    assert refusal(local.embed, [*texts, "a " * 9000], model="prompted")[2][:12] == "texts[3000]:"
    assert "to 65536 entries" in refusal(local.embed, texts * 22, model="prompted")[2]


def test_it_works_where_an_event_loop_is_running(local):
    async def cell():
        here = local.generate(PROMPT, model="t5")
        return here.text, (await asyncio.to_thread(local.generate, PROMPT, model="t5")).text

    assert asyncio.run(cell()) == (TRANSLATION, TRANSLATION)


def test_a_high_priority_call_overtakes_a_low_one_that_began_first(local):
    job = {"model": "tiny", "max_tokens": 30, "ignore_eos": True}
    with ThreadPoolExecutor(2) as pool:
        low = pool.submit(local.generate_batch, [[2, 7]] * 1500, priority="low", **job)
        wait_until(lambda: local._channel._calls._open)
        local.generate_batch([[2, 9]] * 1500, priority="high", **job)
        assert not low.done()
