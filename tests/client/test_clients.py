import asyncio
import inspect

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
