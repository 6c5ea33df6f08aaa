"""A real server whose config file changes while it serves."""

import re
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.damage import flip_a_bit
from support.fleets import calling, digest_of, project, versions, wait_for_versions, write_config
from support.servers import (
    FREE_PORTS,
    FaultyServer,
    Server,
    assert_fails,
    octavo,
    refusal,
    wait_until,
)
from support.tiers import slow

MIB = 2**20
HOSTS = pytest.mark.parametrize("host", [{}, {"replicas": 1}], ids=["thread", "process"])


@pytest.fixture
def configure(tmp_path):
    return partial(write_config, tmp_path / "octavo.yml")


def ask(client, model, tokens=8):
    result = client.generate([9, 8, 7], model=model, max_tokens=tokens, ignore_eos=True)
    return result.digest, tuple(result.token_ids)


def health_of(server, model):
    """On gRPC, and on both HTTP paths."""
    with grpc.insecure_channel(server.address) as channel:
        try:
            request = health_pb2.HealthCheckRequest(service=model)
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)
            status = health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)
        except grpc.RpcError as error:
            status = error.code().name
    code, state = server.get(f"/ready/{model}")
    return status, code, server.get(f"/health/{model}")[0], state.strip()


def reload(server):
    server.process.send_signal(signal.SIGHUP)


def holdings(server):
    """Its processes, their open files by kind, and the bundles that they map."""
    server.get("/health")  # libuv keeps a spare descriptor from its first connection on
    parent, files, maps = psutil.Process(server.process.pid), Counter(), set()
    port = int(server.http.rpartition(":")[2])  # it may not have closed that connection yet
    wait_until(lambda: sum(each.laddr.port == port for each in parent.net_connections()) == 1)
    for process in (family := [parent, *parent.children()]):
        with suppress(psutil.Error, OSError):  # one that has just ended
            links = Path(f"/proc/{process.pid}/fd").iterdir()
            files.update(re.sub(r"\d+", "", str(each.readlink())) for each in links)
            maps |= {each.path for each in process.memory_maps() if "weights" in each.path}
    return len(family), files, maps


def assert_comes_back_to(before, server):
    with suppress(AssertionError):
        wait_until(lambda: holdings(server) == before, 20)
    assert holdings(server) == before


@HOSTS
@pytest.mark.parametrize("count", [4, slow(20)])
def test_a_model_is_replaced_under_load_and_no_call_fails(bundle, configure, host, count):
    folders, other = [bundle("llama"), bundle("gpt2")], bundle("t5")
    path = configure({"m": folders[0], "other": other}, **host)
    with Server("--config", path) as server, server.client() as client:
        calls = [partial(ask, client, name, 40) for name in ("m", "m", "m", "other")]
        client.attention("Rain is", model="m")
        client.generate([{"role": "user", "content": "a"}], model="m", max_tokens=1)
        alone = dict([ask(client, "m", 40), ask(client, "other", 40)])
        before, tokens = holdings(server), 0
        with calling(*calls) as results:
            for number in range(1, count + 1):
                configure({"m": folders[number % 2], "other": other}, **host)
                reload(server)
                wait_for_versions(server, m=folders[number % 2], other=other)
                digest, answer = ask(client, "m", 40)
                assert alone.setdefault(digest, answer) == answer
                assert tokens < (tokens := server.metric("output_tokens_total", model="m"))
        assert {answer for own in results for answer in own} == set(alone.items())
        assert len(set(alone.values())) == 3
        wait_until(lambda: server.log.count("Closed m,") == count)
        client.attention("Rain is", model="m")
        client.generate([{"role": "user", "content": "a"}], model="m", max_tokens=1)
        assert_comes_back_to(before, server)
        assert "ERROR" not in server.log and "Closed other" not in server.log


@HOSTS
def test_open_streams_finish_on_the_version_that_they_began_with(bundle, configure, host):
    old, new = bundle("llama"), bundle("gpt2")
    path = configure({"kept": old, "gone": old}, **host)
    with FaultyServer("--config", path) as server, server.client() as client:
        expected = ask(client, "kept", 900)[1]
        server.set_fault(0.05)
        options = {"max_tokens": 900, "ignore_eos": True}
        streams = [client.stream([9, 8, 7], model=name, **options) for name in ("kept", "gone")]
        firsts = [next(stream) for stream in streams]
        configure({"kept": new, "added/one": new}, **host)
        wait_for_versions(server, kept=new, **{"added/one": new})
        assert ask(client, "kept", 1)[0] == digest_of(new)
        assert refusal(ask, client, "gone")[:2] == ("NOT_FOUND", "UNKNOWN_MODEL")
        wait_until(lambda: health_of(server, "gone") == ("NOT_FOUND", 404, 404, "unknown"))
        assert health_of(server, "added/one") == ("SERVING", 200, 200, "ready")
        assert server.metric("model_draining_versions") == 1 and "Closed" not in server.log
        server.set_fault("")
        for first, stream in zip(firsts, streams, strict=True):
            assert tuple(token for each in (first, *stream) for token in each.token_ids) == expected
        wait_until(lambda: holdings(server)[2] == {str(new / "weights.bin")})


def test_each_model_has_its_own_settings(bundle, configure):
    llama, long = bundle("llama"), [5] * 3000
    own = {"truncate": True, "max_queue": 3, "kv_cache_size": "8MiB", "replicas": 2}
    own |= {"model": llama, "generation": {"max_tokens": 3, "min_tokens": 3}}
    with Server("--config", configure({"own": own, "plain": llama})) as server:
        with server.client() as client:
            assert len(client.generate("a", model="own").token_ids) == 3
            assert len(ask(client, "own", 5)[1]) == 5
            assert [each.defaults["max_tokens"] == 3 for each in client.list_models()] == [1, 0]
            assert client.generate(long, model="own").warnings[0].kind == "cut_input"
            assert refusal(client.generate, long, model="plain")[1] == "INPUT_TOO_LONG"
        figures = "replicas_up", "queue_capacity_requests", "kv_cache_capacity_bytes"
        assert [server.metric(name, model="own") for name in figures] == [2, 3, 8 * MIB]
        assert [server.metric(name, model="plain") for name in figures] == [1, 1024, 2048 * MIB]
        configure({"plain": llama}, max_queue=9, log_level="error")
        wait_until(lambda: server.metric("queue_capacity_requests") == 9)
        assert server.metric("restart_needed", setting="log_level") == 1
        assert "A restart is needed for log_level" in server.log
        wait_until(lambda: holdings(server)[0] == 1)


@HOSTS
def test_a_reload_that_fails_leaves_the_server_as_it_was(bundle, configure, tmp_path, host):
    llama, gpt2 = bundle("llama"), bundle("gpt2")
    flip_a_bit(shutil.copytree(gpt2, tmp_path / "damaged") / "weights.bin")
    (tmp_path / "memory.max").write_text(str(1024 * MIB))
    path, env = configure({"m": llama}, **host), {"OCTAVO_CGROUP_ROOT": str(tmp_path)}

    def with_new(model):  # beside a change that would have worked
        return partial(configure, {"m": gpt2, "new": model}, **host)

    faults = {
        "this is not YAML": partial(path.write_text, "models: {m: ["),
        "Did you mean replicas?": partial(configure, {"m": gpt2}, replica=1),
        "no longer has `models`": partial(path.write_text, "max_queue: 5"),
        "cannot be read": path.unlink,
        "neither a folder nor": with_new("./absent"),
        "does not match its digest": with_new("./damaged"),
        "There is no room for new": with_new({"model": gpt2, "kv_cache_size": "1GiB"}),
        "needs at least": with_new({"model": gpt2, "kv_cache_size": "1KiB"}),
    }
    with Server("--config", path, env=env) as server, server.client() as client:
        expected, before = ask(client, ""), holdings(server)
        with calling(partial(ask, client, "")) as (answers,):
            for phrase, spoil in faults.items():
                spoil()
                reload(server)
                wait_until(lambda: phrase in server.log)  # noqa: B023
                wait_until(lambda: server.metric("reload_failed", file="config"))
                assert versions(server) == {"m": digest_of(llama)}
                assert server.get("/ready/new")[0] == 404 and server.get("/ready")[0] == 200
                configure({"m": llama}, **host)
                reload(server)
                wait_until(lambda: not server.metric("reload_failed"))
        assert set(answers) == {expected}
        assert server.metric("reload_failures_total") >= len(faults)
        assert_comes_back_to(before, server)
        assert "Traceback" not in server.log and "Closed" not in server.log


@HOSTS
def test_ten_reloads_in_a_second_end_at_the_last(bundle, configure, host):
    folders = [bundle(name) for name in ("llama", "gpt2", "t5")]
    path = configure({"m": folders[0]}, **host)
    with Server("--config", path) as server, server.client() as client:
        expected, before = ask(client, "m"), holdings(server)
        with calling(partial(ask, client, "m")):
            for number in range(2, 13):
                passing = {"x": folders[0]} if number < 12 else {}
                configure({"m": folders[number % 3], **passing}, **host)
                reload(server)
                time.sleep(0.1)
            wait_for_versions(server, m=folders[0])
            assert_comes_back_to(before, server)
        assert ask(client, "m") == expected and "ERROR" not in server.log


@pytest.mark.parametrize("ending", ["SIGTERM", "a later edit"])
def test_an_export_is_given_up_and_open_calls_finish(
    bundle, checkpoint, configure, tmp_path, ending
):
    llama, cache = bundle("llama"), tmp_path / "cache"
    server = FaultyServer("--config", configure({"m": llama}), env={"OCTAVO_CACHE_DIR": str(cache)})
    with server, server.client() as client:
        server.set_fault(0.05)
        stream = client.stream("a", max_tokens=300, ignore_eos=True)
        next(stream)
        configure({"m": llama, "new": checkpoint("gpt2")})
        (export,) = wait_until(psutil.Process(server.process.pid).children)
        export.suspend()
        assert refusal(ask, client, "new")[:2] == ("UNAVAILABLE", "MODEL_LOADING")
        assert health_of(server, "new") == ("NOT_SERVING", 503, 200, "loading")
        assert server.get("/ready")[0] == 200 and export.nice() > psutil.Process().nice()
        if ending == "SIGTERM":
            server.process.terminate()
        else:
            configure({"m": llama})
        wait_until(lambda: server.get("/ready/new")[0] == 404)
        server.set_fault("")
        export.resume()
        assert list(stream)[-1].finish_reason == "length"
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert not export.is_running() and not [*cache.glob("*/")]
        assert "ERROR" not in server.log


def test_a_checkpoint_is_exported_when_a_config_map_names_it(bundle, checkpoint, tmp_path):
    project(mount := tmp_path / "mount", config=f"models: {{m: {bundle('llama')}}}")
    env = {"OCTAVO_CACHE_DIR": str(tmp_path / "cache")}
    with Server("--config", mount / "config", env=env) as server, server.client() as client:
        project(mount, config=f"models: {{m: {{model: {checkpoint('gpt2')}, precision: fp32}}}}")
        wait_until(lambda: client.list_models()[0].family == "gpt2", 120)
        assert client.list_models()[0].precision == "fp32"


def test_a_link_that_has_moved_is_followed_on_sighup(bundle, configure, tmp_path):
    (link := tmp_path / "current").symlink_to(bundle("llama"))
    gone = shutil.copytree(bundle("t5"), tmp_path / "gone")
    with Server("--config", configure({"m": "current", "kept": "./gone"})) as server:
        link.unlink()
        link.symlink_to(bundle("gpt2"))
        shutil.rmtree(gone)
        reload(server)
        wait_for_versions(server, m=bundle("gpt2"), kept=bundle("t5"))
        assert "ERROR" not in server.log


def test_a_model_that_fails_does_so_alone_and_is_loaded_again(bundle, configure, tmp_path):
    llama, late = bundle("llama"), tmp_path / "late"
    spoiled = shutil.copytree(llama, tmp_path / "spoiled")
    models = {"fine": llama, "late": late, "spoiled": spoiled}
    with Server("--config", configure(models)) as server, server.client() as client:
        expected = ask(client, "fine")
        flip_a_bit(spoiled / "weights.bin")
        for name in ("late", "spoiled"):
            wait_until(lambda: health_of(server, name) == ("NOT_SERVING", 503, 503, "failed"))  # noqa: B023
            assert refusal(ask, client, name)[:2] == ("UNAVAILABLE", "ENGINE_DOWN")
        assert server.metric("model_state", state="failed") == 2
        assert (server.health(), server.get("/ready")[0], server.get("/health")[0]) == (
            "SERVING",
            200,
            200,
        )
        configure(models | {"added": llama})  # they hold up no edit
        wait_until(lambda: health_of(server, "added")[0] == "SERVING")
        shutil.copytree(llama, tmp_path / "whole").rename(late)
        flip_a_bit(spoiled / "weights.bin")
        wait_until(lambda: server.metric("model_state", state="ready") == 4)
        assert ask(client, "late") == ask(client, "spoiled") == expected


def test_an_edit_that_is_refused_keeps_no_failed_model_down(bundle, configure, tmp_path):
    with Server("--config", configure({"fine": bundle("llama"), "late": "./late"})) as server:
        configure({"fine": bundle("llama"), "late": "./mistyped"})
        wait_until(lambda: server.metric("reload_failed"))
        (tmp_path / "late").symlink_to(bundle("gpt2"))
        reload(server)
        wait_for_versions(server, fine=bundle("llama"), late=bundle("gpt2"))
        assert server.metric("reload_failed")


def test_a_new_versions_probe_that_hangs_is_a_stalled_step(bundle, configure):
    path = configure({"m": bundle("llama")}, stall_seconds=2)
    with FaultyServer("--config", path) as server:
        server.set_fault("hang the probe")
        configure({"m": bundle("gpt2")}, stall_seconds=2)
        wait_until(lambda: server.get("/health")[0] == 503)
        server.set_fault("")
        wait_for_versions(server, m=bundle("gpt2"))
        assert server.get("/health")[0] == 200


def test_the_count_of_restarts_outlasts_a_version(bundle, configure):
    with Server("--config", configure({"m": bundle("llama")}, replicas=1)) as server:
        psutil.Process(server.process.pid).children()[0].kill()
        wait_until(lambda: server.metric("replica_restarts_total") == 1)
        configure({"m": bundle("gpt2"), "new": bundle("t5")}, replicas=1)
        wait_until(lambda: "Closed m," in server.log)
        assert [server.metric("replica_restarts_total", model=m) for m in ("m", "new")] == [1, 0]


@HOSTS
def test_a_failed_probe_ends_only_its_own_model(bundle, configure, host):
    path = configure({"m": bundle("llama"), "other": bundle("bert")}, **host)
    with FaultyServer("--config", path) as server, server.client() as client:
        expected, labels = ask(client, "m"), client.classify(["fine"], model="other")
        server.set_fault("break")
        assert refusal(ask, client, "m")[1] == "STEP_FAILED"
        wait_until(lambda: server.get("/ready/m") == (503, "failed\n"))
        server.set_fault("")
        assert client.classify(["fine"], model="other") == labels
        reload(server)
        wait_until(lambda: server.get("/ready/m")[0] == 200)
        assert ask(client, "m") == expected and not server.metric("replica_restarts_total")


def test_a_replica_that_cannot_start_again_is_saved_by_a_new_version(bundle, configure, tmp_path):
    folder = shutil.copytree(bundle("llama"), tmp_path / "first")
    with Server("--config", configure({"m": folder}, replicas=1)) as server:
        shutil.rmtree(folder)
        psutil.Process(server.process.pid).children()[0].kill()
        wait_until(lambda: server.get("/ready/m") == (503, "failed\n"))
        assert (server.get("/ready")[0], server.get("/health")[0]) == (503, 200)
        configure({"m": bundle("gpt2")}, replicas=1)
        wait_for_versions(server, m=bundle("gpt2"))
        with server.client() as client:
            assert ask(client, "m")[0] == digest_of(bundle("gpt2"))


def test_a_server_with_no_model_that_loads_exits(configure):
    failed = octavo("serve", "--config", configure({"m": "./absent"}), *FREE_PORTS)
    assert_fails(failed, "m failed to load", "No model could be loaded")


def test_sighup_leaves_a_server_of_flags_running(bundle):
    with Server(bundle("llama")) as server:
        reload(server)
        wait_until(lambda: "SIGHUP" in server.log)
        assert health_of(server, "llama") == ("SERVING", 200, 200, "ready")


def test_models_take_the_shared_cache_as_they_need_it(bundle, configure):
    names = [f"m{number}" for number in range(8)]
    path = configure(dict.fromkeys(names, bundle("llama")), kv_cache_size="2MiB")
    with Server("--config", path) as server, server.client() as client:
        prompts = [[number + 3] * 500 for number in range(24)]
        generate = partial(client.generate_batch, prompts, max_tokens=4, ignore_eos=True)
        answers = {repr([each.token_ids for each in generate(model=name)]) for name in names * 2}
        assert len(answers) == 1
        assert server.metric("kv_cache_resident_bytes") <= 2 * MIB
        assert server.metric("kv_cache_resident_bytes", model=names[-1]) > MIB
