"""The models that a key may use, and the calls that it may have open."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import openai
import pytest

from octavo.server.errors import CallError, StartError
from octavo.server.service.access import Access
from octavo.server.service.keys import ApiKeys
from support.servers import FaultyServer, refusal, wait_until

ALL, ONE, FEW, FEW_TOO = (f"{name}-0123456789abcdef" for name in ("all", "one", "few", "too"))
CHAT = [{"role": "user", "content": "a"}]


@pytest.fixture(scope="module")
def keyed(bundle, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    lines = (
        f"all {ALL}",
        f"one {ONE} models=t5,absent",
        *(f"few {k} max_calls=2" for k in (FEW, FEW_TOO)),
    )
    keys.write_text("\n".join(lines))
    flags = "--api-keys-file", keys, "--http-api"
    with FaultyServer(bundle("llama"), bundle("t5"), *flags) as server:
        yield server


def test_a_key_cannot_use_or_list_a_model_that_is_not_its_own(keyed):
    with keyed.client(api_key=ONE) as client:
        assert [each.name for each in client.list_models()] == ["t5"]
        assert client.generate("a", max_tokens=1).model == "t5"
        for call in (client.generate, client.tokenize, client.attention, client.score):
            hidden, absent = (refusal(call, "a", model=name) for name in ("llama", "amall"))
            assert hidden == ("NOT_FOUND", "UNKNOWN_MODEL", absent[2].replace("amall", "llama"))
            assert "llama" not in absent[2]
    web = keyed.openai(api_key=ONE)
    assert [each.id for each in web.models.list()] == ["t5"]
    assert [each["name"] for each in web.get("../api/models", cast_to=object)["models"]] == ["t5"]
    with pytest.raises(openai.NotFoundError):
        web.models.retrieve("llama")
    with pytest.raises(openai.NotFoundError):
        web.chat.completions.create(model="llama", messages=CHAT)


def test_a_key_at_its_limit_is_told_to_retry_and_the_others_go_on(keyed):
    few, too, other = (keyed.client(api_key=key) for key in (FEW, FEW_TOO, ALL))
    with few, too, other, keyed.client(api_key=FEW, retries=4) as patient:
        keyed.set_fault(0.02)
        long = {"model": "llama", "max_tokens": 900, "ignore_eos": True}
        streams = [client.stream("a", **long) for client in (few, too)]
        assert all(next(stream) for stream in streams)
        assert refusal(few.generate, "a", model="t5")[:2] == ("UNAVAILABLE", "KEY_LIMIT")
        with pytest.raises(openai.RateLimitError) as caught:
            keyed.openai(api_key=FEW).chat.completions.create(model="llama", messages=CHAT)
        assert (caught.value.code, caught.value.response.headers["retry-after"]) == (
            "KEY_LIMIT",
            "1",
        )
        assert other.generate("a", model="llama", max_tokens=1).token_ids
        assert keyed.metric("key_open_calls", key="few") == 2
        assert keyed.metric("key_refusals_total", key="few") == 2
        with ThreadPoolExecutor() as threads:
            retried = threads.submit(patient.generate, "a", model="llama", max_tokens=1)
            wait_until(lambda: keyed.metric("key_refusals_total", key="few") > 2)
            streams[0].close()
            assert retried.result().token_ids
        keyed.set_fault("")
    wait_until(lambda: not keyed.metric("key_open_calls"))


def test_a_flood_of_refusals_is_held_back_but_not_past_a_deadline(monkeypatch):
    keys = ApiKeys(f"a {FEW} max_calls=1\nb {FEW_TOO} max_calls=1".encode(), Path())
    access, (flooding, other) = Access(keys), (keys.identify(f"Bearer {k}") for k in (FEW, FEW_TOO))

    def delay(key, now=100, deadline=math.inf):
        monkeypatch.setattr("octavo.server.service.access.time", Mock(monotonic=lambda: now))
        with pytest.raises(CallError) as caught:
            access.enter(key, deadline)
        return caught.value.delay

    access.enter(flooding, math.inf)
    access.enter(other, math.inf)
    delays = [delay(flooding) for _ in range(100)]
    assert delays == sorted(delays) and (delays[18], delays[-1]) == (0, 0.5)
    assert delay(flooding, deadline=100.25) == 0.125
    assert delay(other) == delay(flooding, now=101) == 0


def test_tokens_are_counted_by_the_keys_name(keyed):
    def counted():
        labels = {"key": "all", "model": "llama"}
        return [keyed.metric("key_tokens_total", kind=k, **labels) for k in ("input", "output")]

    before = counted()
    with keyed.client(api_key=ALL) as client:
        client.generate([5] * 7, model="llama", max_tokens=3, ignore_eos=True)
        list(client.stream([5] * 7, model="llama", max_tokens=30, ignore_eos=True))
    assert counted() == [before[0] + 14, before[1] + 33]


@pytest.mark.parametrize(
    "content",
    [
        f"web {ALL} low models=a,b/c max_calls=8",
        f"web {ALL}  LOW  Max-Calls = 8  Models = a, b/c  # ours",
        f'name,key,priority,models,calls\r\nweb,{ALL},low,"models=a,b/c",max_calls=8,,\r\n',
        f"web;{ALL};low;;models=a,b/c;max_calls=8",
    ],
)
def test_limits_as_people_write_them(content):
    key = ApiKeys(content.encode(), Path("keys")).identify(f"Bearer {ALL}")
    assert (key.name, *key[2:]) == ("web", "low", {"a", "b/c"}, 8)


def test_a_key_may_be_named_as_a_limit_is():
    assert ApiKeys(f"models={ALL}\nmax_calls = {ONE}".encode(), Path()).names == [
        "models",
        "max_calls",
    ]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ("model=a", "models=NAME,NAME"),
        ("low,a,8", "models=NAME,NAME"),
        ("models=", "names with commas"),
        ("models=a b", "names with commas"),
        ("models=a,low", "A priority goes before"),
        ("models=a max_call=8", "only max_calls=N may follow"),
        ("max_calls=0", "above 0"),
        ("max_calls=1 max_calls=2", "twice"),
        (f"max_calls=1\nweb {ONE}", "line 2, must have the same limits"),
    ],
)
def test_a_limit_that_is_unclear_is_refused(limits, message):
    with pytest.raises(StartError, match=message) as caught:
        ApiKeys(f"web {ALL} {limits}".encode(), Path("keys"))
    assert ALL not in str(caught.value)
