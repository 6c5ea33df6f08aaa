import asyncio
import inspect
from functools import partial

import grpc
import numpy as np
import pytest

from octavo.client import AsyncClient, Client
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.options import OptionArguments


def test_the_async_client_is_the_twin_of_the_blocking_one(server, client):
    options = {"model": "t5", "max_tokens": 12}
    prompt = "translate English to German: Good morning."

    async def use():
        async with AsyncClient(server.address) as twin:
            with pytest.raises(grpc.RpcError):
                await twin.generate(prompt, model="unknown")
            return (
                (await twin.generate(prompt, **options)).text,
                "".join([chunk.text async for chunk in twin.stream(prompt, **options)]),
                await twin.tokenize(prompt, model="t5"),
                await twin.list_models(),
            )

    text = client.generate(prompt, **options).text
    assert asyncio.run(use()) == (
        text,
        text,
        client.tokenize(prompt, model="t5"),
        client.list_models(),
    )
    for name, method in vars(Client).items():
        if not name.startswith("_"):
            assert (
                inspect.signature(method).parameters
                == inspect.signature(getattr(AsyncClient, name)).parameters
            )


def test_every_option_on_the_wire_is_a_keyword():
    assert set(OptionArguments.__annotations__) == set(
        pb.GenerationOptions.DESCRIPTOR.fields_by_name
    )


def test_token_ids_may_be_an_array_and_a_stop_one_string(client):
    result = client.generate(np.array([2, 7, 9]), model="tiny", stop="never said", max_tokens=3)
    assert (result.prompt_tokens, result.finish_reason) == (3, "length")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {}, "either a prompt or messages"),
        ((["one", "two"],), {}, "generate_batch"),
        (("ok",), {"max_new_tokens": 3}, "'max_new_tokens' is not an option"),
        (("ok",), {"max_tokens": "3"}, "max_tokens: "),
        (("ok",), {"seed": -1}, "seed: "),
    ],
)
def test_a_mistaken_call_names_the_mistake(client, arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        client.generate(*arguments, **options)


class Recording:
    """A stub that keeps its last request, and answers each method with an empty or given reply."""

    def __init__(self, **replies):
        self._replies = replies

    def __getattr__(self, method):
        def answer(request, timeout):
            self.request = request
            return self._replies.get(method) or getattr(pb, f"{method}Response")()

        return answer


@pytest.mark.parametrize("truncate", [None, False, True])
def test_truncate_is_on_the_wire_only_if_it_was_given(client, truncate):
    client._stub = stub = Recording()
    given = {} if truncate is None else {"truncate": truncate}
    for method in (client.embed, client.classify, client.tag, partial(client.rerank, "query")):
        method(["a"], **given)
        assert (stub.request.truncate if stub.request.HasField("truncate") else None) is truncate


def test_ids_in_options_may_be_given_as_json_or_numpy_has_them(client):
    client._stub = stub = Recording()
    client.generate_batch(["a"], logit_bias={"7": -5, np.int64(9): 2.5}, stop_token_ids=2)
    assert stub.request.options == pb.GenerationOptions(
        logit_bias={7: -5, 9: 2.5}, stop_token_ids=[2]
    )


def test_each_score_has_its_own_target_and_warnings(client):
    scores = [{"logprob": -3, "token_ids": [4, 5], "token_logprobs": [-1, -2]}, {"logprob": -7}]
    reply = pb.ScoreResponse(scores=scores, warnings=[{"kind": "cut_input", "input_index": 1}])
    client._stub = stub = Recording(Score=reply)
    first, second = client.score_batch(["a", [1]], targets=["b", ""])
    assert [*stub.request.inputs] == [
        pb.ScoreInput(prompt={"text": "a"}, target="b"),
        pb.ScoreInput(prompt={"token_ids": {"ids": [1]}}, target=""),
    ]
    assert (first.logprob, first.token_ids, first.token_logprobs) == (-3, [4, 5], [-1, -2])
    assert (first.warnings, [each.kind for each in second.warnings]) == ([], ["cut_input"])


def test_rerank_orders_the_documents_as_their_pairs_score(client):
    documents = ["The house.", "A garden.", "It rains."]
    pairs = client.classify([("Where?", each) for each in documents], model="roberta")
    order = sorted(range(3), key=lambda number: -pairs[number][0].score)
    ranked = client.rerank("Where?", documents, model="roberta")
    assert [each.index for each in ranked] == order
    assert ranked[0].score > ranked[-1].score
    assert client.rerank("Where?", documents, top_n=1, model="roberta") == ranked[:1]
