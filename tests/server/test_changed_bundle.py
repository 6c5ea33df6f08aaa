"""A served bundle that changes fails its own model, and no other."""

import shutil

import pytest

from support.damage import flip_a_bit
from support.servers import Server, refusal, wait_until


@pytest.fixture
def folder(bundle, tmp_path):
    return shutil.copytree(bundle("llama"), tmp_path / "copy")


def tokens(client, model):
    return client.generate("Rain is", model=model, max_tokens=8, ignore_eos=True).token_ids


@pytest.mark.parametrize("is_noticed_idle", [True, False])
@pytest.mark.parametrize("change", [flip_a_bit, lambda path: path.write_bytes(b"")])
def test_changed_weights_fail_their_model_alone(bundle, folder, change, is_noticed_idle):
    with Server(f"a={folder}", f"b={bundle('llama')}") as server, server.client() as client:
        expected = tokens(client, "a")
        change(folder / "weights.bin")
        if is_noticed_idle:
            wait_until(lambda: server.get("/ready")[0] == 503, 10)
        assert refusal(tokens, client, "a")[0] == "UNAVAILABLE"
        assert refusal(client.attention, "Rain is", model="a")[0] == "UNAVAILABLE"
        wait_until(lambda: server.get("/ready")[0] == 503, 10)
        assert tokens(client, "b") == expected
        wait_until(lambda: "weights.bin was" in server.log, 10)


def test_a_deleted_folder_changes_nothing(folder):
    with Server(f"a={folder}") as server, server.client() as client:
        expected = tokens(client, "a")
        shutil.rmtree(folder)
        assert tokens(client, "a") == expected
        assert client.attention("Rain is", model="a").maps
        assert server.get("/ready")[0] == 200
