"""A real server, under limits on its memory and its open files."""

import http.client
import re
import resource
import socket
import sys
from contextlib import ExitStack, closing

import onnx
import psutil
import pytest

from octavo.model.manifest import read_manifest
from octavo.server.settings import Settings
from support.models import load_engine
from support.servers import OCTAVO, Server, assert_fails, octavo, wait_until

MIB = 2**20


def limited(folder, size):
    (folder / "memory.max").write_text(str(size))
    return {"OCTAVO_CGROUP_ROOT": str(folder)}


def budget(log):
    (line,) = re.findall(r"Memory budget, of \d+ MiB: (.*)", log)
    return {name: int(size) for name, size in re.findall(r"(\w[a-z ]+) (\d+)", line)}


def under(limits):
    return "sh", "-c", f'{limits} && exec "$@"', "sh", OCTAVO


def test_the_default_cache_is_what_the_limit_leaves(bundle, tmp_path):
    with Server(bundle("llama"), env=limited(tmp_path, 1024 * MIB)) as server:
        uses = budget(server.log)
        assert 1024 - len(uses) <= sum(uses.values()) <= 1024
        assert server.metric("kv_cache_capacity_bytes") // MIB in (uses["cache"] - 1, uses["cache"])
        assert uses["receiving"] == 4 * 1024 // 32
        assert "WARNING" not in server.log


@pytest.mark.parametrize(
    ("limit", "size", "cache", "warns"),
    [(2**40, None, 2048, False), (MIB, None, 16, True), (1024 * MIB, "3GiB", 3072, True)],
)
def test_no_limit_stops_a_start(bundle, monkeypatch, caplog, limit, size, cache, warns):
    monkeypatch.setattr("octavo.server.models.budget.memory_limit", lambda: limit)
    caplog.set_level("INFO", "octavo")
    engine = load_engine(bundle("llama"), Settings(kv_cache_size=size))
    assert budget(caplog.text)["cache"] == cache
    assert ("may need" in caplog.text) == warns
    page_bytes = read_manifest(bundle("llama")).layout.page_bytes
    assert engine.pool.budget == cache * MIB // page_bytes
    # What a request may need does not depend on the limit.
    assert engine.backend.pages == max(cache, 2048) * MIB // page_bytes


def test_a_loaded_model_does_not_keep_every_prompt(bundle):
    engine = load_engine(bundle("llama"), Settings(kv_cache_size="2GiB"))
    page_bytes = read_manifest(bundle("llama")).layout.page_bytes
    assert engine.pool.idle_limit * page_bytes <= 64 * MIB


def test_too_little_memory_is_not_blamed_on_the_bundle(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]> g (float[1] x) => (float[N] y) { y = Add(x, w) }'
    )
    weights = model.graph.initializer.add(name="w", data_type=1, dims=[2**28], data_location=1)
    weights.external_data.add(key="location", value="weights.bin")
    onnx.save(model, tmp_path / "graph.onnx")
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(2**30)
    script = """
import resource, sys, psutil
from pathlib import Path
from octavo.engine.backends.errors import DeviceError
from octavo.engine.backends.sessions import open_session, session_options
options = session_options("auto")
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**29, -1))
try:
    open_session(Path(sys.argv[1]), options)
except DeviceError as error:
    sys.exit(str(error))
"""
    process = octavo(tmp_path / "graph.onnx", command=(sys.executable, "-c", script))
    assert_fails(process, "not enough memory")
    assert "Export it again" not in process.stderr


def test_it_exits_cleanly_with_no_standard_input(bundle):
    with Server(bundle("bert"), command=under("exec <&-")) as server:
        server.process.terminate()
        assert server.process.wait(30) == 0


def test_the_limit_on_open_files_is_raised(bundle):
    with Server(bundle("llama"), command=under("ulimit -Sn 128")) as server:
        soft, hard = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        assert soft == hard > 128


@pytest.mark.parametrize("port", ["http", "grpc"])
def test_calls_go_on_past_the_hard_limit(bundle, port):
    server = Server(bundle("llama"), "--http-api", command=under("ulimit -n 128"))
    with server, server.client() as client, ExitStack() as idle:
        expected = client.generate("a", max_tokens=3).text
        web = server.http.removeprefix("http://")
        body = b'{"prompt": "a", "max_tokens": 3}'
        call = idle.enter_context(closing(http.client.HTTPConnection(web, timeout=30)))
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        call.request("POST", "/v1/completions", body[:5], headers)
        assert server.get("/health")[0] == 200

        host, number = (web if port == "http" else server.address).split(":")
        for _ in range(200):
            idle.enter_context(socket.create_connection((host, int(number)), timeout=30))
        wait_until(lambda: psutil.Process(server.process.pid).num_fds() >= 64)
        assert server.get("/health")[0] == 200
        assert client.generate([{"role": "user", "content": "a"}], max_tokens=1).token_ids
        call.send(body[5:])
        assert call.getresponse().status == 200
        assert client.generate("a", max_tokens=3).text == expected
        idle.close()
        assert server.get("/health")[0] == 200
        assert "Traceback" not in server.log
        assert server.log.count("WARNING") <= 1
