"""A plausible wrong type gives the obvious result, or an error that names the argument."""

import inspect
import re
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import BaseModel

from octavo.client import AsyncClient, Client
from octavo.client._speech import SpeechArguments
from octavo.proto.v1.options import OPTION_FIELDS

TEXTS = ["The house.", "A garden."]
USER = {"role": "user", "content": "Hello."}
# Arguments with which each method would reach the server.
CALLS = {
    "generate": {"prompt": "a"},
    "generate_batch": {"prompts": TEXTS},
    "stream": {"prompt": "a"},
    "translate": {"text": "a"},
    "transcribe": {"audio": b"a"},
    "transcribe_stream": {"audio": b"a"},
    "score": {"prompt": "a"},
    "score_batch": {"prompts": TEXTS},
    "attention": {"prompt": "a"},
    "embed": {"texts": TEXTS},
    "classify": {"inputs": TEXTS},
    "rerank": {"query": "a", "documents": TEXTS},
    "tag": {"texts": TEXTS},
    "answer": {"question": "a", "context": "b"},
    "fill_mask": {"text": "a"},
    "tokenize": {"prompt": "a"},
    "list_models": {},
}
WRONG = [
    *(None, "text", b"text", b"\xff", "\ud800", 3, 2.5, 2**70, object(), {"text": "a"}),
    *(TEXTS, [None], [2.5], [2**70], [{}], [{"text": "a"}], [["a", "b", "c"]], np.array(TEXTS)),
]


class Sent(Exception):
    pass


class Unconnected:
    """A channel at which every request that could be built stops."""

    def unary_unary(self, *_, **__):
        def send(*_, **__):
            raise Sent

        return send

    unary_stream = stream_stream = unary_unary


@pytest.fixture
def unconnected(monkeypatch):
    for module in ("_client", "_async_client"):
        monkeypatch.setattr(f"octavo.client.{module}.open_channel", lambda *_: Unconnected())


def call(client, method, arguments):
    outcome = getattr(client, method)(**arguments)
    if inspect.isasyncgen(outcome):
        outcome = anext(outcome)
    return next(outcome) if inspect.isgenerator(outcome) else outcome.send(None)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("generate", {"prompt": "a", "choices": {"yes": 1, "no": 0}}),
        ("generate", {"messages": "a"}),
        ("embed", {"texts": dict.fromkeys(TEXTS)}),
        ("translate", {"text": None}),
    ],
)
def test_what_the_first_release_took_is_still_sent(unconnected, method, arguments):
    with pytest.raises(Sent):
        call(Client(), method, arguments)


def test_every_method_is_tried():
    assert CALLS.keys() == {name for name in vars(Client) if name[0] != "_"} - {"close"}


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize("method", CALLS)
def test_any_argument_of_any_type_is_sent_or_refused_by_name(unconnected, kind, method):
    client = kind()
    names = [*inspect.signature(getattr(client, method)).parameters]
    if "options" in names:
        options = SpeechArguments.__annotations__ if "audio" in names else OPTION_FIELDS
        names[names.index("options") :] = options
    for name in names:
        others = {} if name == "messages" else CALLS[method]
        ours = rf"(a key of )?{name}\S*: (must|Give|is not UTF-8|has) |Give either a prompt"
        for value in WRONG:
            if name == "audio" and isinstance(value, str):  # a path, with the system's own errors
                continue
            with pytest.raises((Sent, TypeError, ValueError)) as caught:
                call(client, method, others | {name: value})
            assert caught.type is Sent or re.match(ours, str(caught.value)), (name, value)
            assert caught.type is not Sent or type(value) is not object, name


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("translate", {"text": TEXTS}, "text: must be one text, not list .* call for each"),
        ("translate", {"text": b"caf\xe9"}, "text: is not UTF-8 .* Decode it"),
        ("translate", {"glossary": ["cart"]}, "glossary: must be a dict"),
        ("fill_mask", {"text": TEXTS}, "text: must be one text, not list .* call for each"),
        ("answer", {"context": TEXTS}, "context: must be one text"),
        ("embed", {"texts": "a"}, r"texts: Give a list, not one text, as in \['a'\]"),
        ("embed", {"texts": None}, "texts: must be a list of texts, not None"),
        ("embed", {"texts": SimpleNamespace(columns=["a"])}, "texts: .* one of its columns"),
        ("embed", {"texts": ["a", np.nan]}, r"texts\[1\]: must be a text, not float nan"),
        ("classify", {"inputs": [{"text": "a", "text_pair": "b"}]}, r"inputs\[0\]: .* a pair"),
        ("classify", {"labels": "sport"}, "labels: Give a list"),
        ("rerank", {"query": TEXTS, "documents": "a"}, "query: must be one text"),
        ("score", {"prompt": TEXTS}, "prompt: .* use score_batch"),
        ("score", {"target": TEXTS}, "target: .* use score_batch"),
        ("score_batch", {"targets": ["a"]}, "targets: has 1. Give one for each of 2 prompts"),
        ("generate", {"prompt": np.array(TEXTS)}, "prompt: .* use generate_batch"),
        ("generate", {"prompt": [[1, 2], [3]]}, "prompt: .* use generate_batch"),
        ("generate", {"prompt": [USER | {"name": "Ada"}]}, "key 'name'. Give only role and"),
        ("generate", {"prompt": [USER | {"content": [{}]}]}, r"\[0\]\['content'\]: must be a text"),
        ("generate", {"prompt": None, "messages": USER}, "messages: must be a list"),
        ("generate", {"prompt": None, "messages": [("user", "a")]}, "messages: .* as a dict"),
        ("generate", {"json_schema": BaseModel}, r"json_schema: .* model_json_schema\(\)"),
        ("generate", {"logit_bias": {"cat": 1}}, "a key of logit_bias: must be an integer"),
        ("generate", {"timeout": timedelta(seconds=1)}, "timeout: must be a number of seconds"),
        ("generate_batch", {"prompts": [USER]}, r"prompts\[0\]: must be a text, a list"),
    ],
)
def test_a_refusal_gives_the_remedy(unconnected, method, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(Client(), method, CALLS[method] | arguments)


@pytest.mark.parametrize(
    "convert", [tuple, iter, np.array, lambda texts: [text.encode() for text in texts]]
)
def test_texts_may_come_in_any_sequence_or_as_utf8(client, convert):
    for ask in (
        lambda texts: client.embed(texts, model="embed").tolist(),
        lambda texts: client.classify(texts, model="bert"),
        lambda texts: client.classify(["a"], labels=texts, model="nli"),
        lambda texts: client.rerank("a", texts, model="roberta"),
        lambda texts: client.tag(texts, model="bert-tag"),
        lambda texts: [r.text for r in client.generate_batch(texts, model="tiny", max_tokens=3)],
        lambda texts: client.generate("a", choices=texts, model="smol", temperature=0).text,
    ):
        assert ask(convert(TEXTS)) == ask(TEXTS)


def test_pairs_may_be_the_rows_of_an_array(client):
    expected = client.classify([tuple(TEXTS)], model="bert")
    assert client.classify(np.array([TEXTS]), model="bert") == expected


def test_a_message_may_have_the_empty_keys_of_an_openai_reply(client):
    dumped = {"role": "assistant", "content": "Hi.", "refusal": None, "annotations": []}
    plain = {"role": "assistant", "content": "Hi."}
    expected = client.tokenize(messages=[USER, plain], model="smol")
    assert client.tokenize(messages=iter([USER, dumped]), model="smol") == expected
