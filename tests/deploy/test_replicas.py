"""Two real servers, behind a real Traefik or taken in turn by the client."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import psutil
import pytest

from octavo.client import Client
from octavo.client._connection import DEFAULT_RETRIES, service_config
from support.programs import DEPLOY, free_port, is_listening, running
from support.servers import FaultyServer, wait_until

CALLERS, TOKENS = 8, 20


class Replicas:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.ports = [free_port(), free_port()]
        self.servers = [self.start(port) for port in self.ports]

    def start(self, port):
        flags = "--grpc-port", port, "--threads", 1, "--max-connection-age", 2
        server = self._stack.enter_context(FaultyServer(self._folder, *flags))
        server.set_fault(0.002)  # so that calls are open when a replica stops
        return server

    def wait_for_both_to_serve(self):
        for server in self.servers:
            before = served(server)
            wait_until(lambda server=server, before=before: served(server) > before + 20)


def served(server):
    return server.metric("requests_total", status="OK")


@pytest.fixture
def replicas(bundle):
    with ExitStack() as stack:
        yield Replicas(bundle("llama"), stack)


@pytest.fixture(params=["traefik", "round robin"])
def address(request, replicas, tmp_path):
    if request.param == "round robin":  # a headless Service's name resolves to such a list
        yield "ipv4:" + ",".join(server.address for server in replicas.servers)
        return
    port = free_port()
    for file in (DEPLOY / "traefik").iterdir():
        text = file.read_text()
        for theirs, ours in zip((50050, 50051, 50052), (port, *replicas.ports), strict=True):
            text = text.replace(f":{theirs}\n", f":{ours} \n")
        (tmp_path / file.name).write_text(text)
    with running("traefik", "--configFile", "traefik.yml", cwd=tmp_path):
        wait_until(lambda: is_listening(port))
        with Client(f"127.0.0.1:{port}") as client:
            wait_until(lambda: answers(client))
        yield f"127.0.0.1:{port}"


def answers(client):
    try:
        return client.list_models()
    except grpc.RpcError:
        return False


@contextmanager
def load(address):
    """Streams without pause, over one client. Gives each call's token count and its status."""
    results, stop = [], threading.Event()

    def call_in_turn():
        while not stop.is_set() and len(results) < 100_000:
            tokens, status = 0, "OK"
            try:
                for chunk in client.stream("a", max_tokens=TOKENS, ignore_eos=True, timeout=60):
                    tokens += len(chunk.token_ids)
            except grpc.RpcError as error:
                status = f"{error.code().name}: {error.details()}"
            results.append((tokens, status))

    with Client(address) as client, ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(call_in_turn) for _ in range(CALLERS)]
        try:
            yield results
        finally:
            stop.set()
    assert not any(caller.exception() for caller in callers)


def test_they_share_the_load_and_restarting_each_loses_no_call(replicas, address):
    with load(address) as results:
        wait_until(lambda: len(results) > 300)
        shares = [served(server) for server in replicas.servers]
        assert min(shares) > 0.35 * sum(shares)
        for number, port in enumerate(replicas.ports):
            replicas.servers[number].process.terminate()
            assert replicas.servers[number].process.wait(60) == 0
            replicas.servers[number] = replicas.start(port)
            replicas.wait_for_both_to_serve()
    print(f"{len(results)} calls, of which the first went {shares[0]:.0f} to {shares[1]:.0f}")
    assert set(results) == {(TOKENS, "OK")}


def test_killing_one_fails_only_the_calls_that_it_held(replicas, address):
    victim = replicas.servers[0]
    with load(address) as results:
        replicas.wait_for_both_to_serve()
        victim.set_fault("hang")  # then it gathers every caller
        wait_until(lambda: victim.metric("queue_used_requests") == CALLERS)
        victim.process.kill()
        count = len(results)
        wait_until(lambda: len(results) > count + 200)
    failures = [(tokens, status) for tokens, status in results if status != "OK"]
    print(f"{len(failures)} of {len(results)} calls failed: {failures}")
    assert len(failures) <= CALLERS
    # A client that was connected to it retries those that had no answer yet. Through Traefik
    # they end with HTTP's 500.
    assert all(tokens for tokens, _ in failures) or not address.startswith("ipv4:")


def test_an_old_connection_is_replaced_and_its_calls_finish(bundle):
    with (
        FaultyServer(bundle("llama"), "--max-connection-age", 1) as server,
        server.client() as client,
    ):

        def callers():
            connections = psutil.Process(server.process.pid).net_connections()
            return {connection.raddr for connection in connections if connection.raddr}

        server.set_fault(0.01)
        stream = client.stream("a", max_tokens=400, ignore_eos=True)
        next(stream)
        first = callers()
        wait_until(lambda: client.tokenize("a") and callers() - first)
        assert list(stream)[-1].finish_reason == "length"


def test_the_published_service_config_is_the_clients():
    published = json.loads((DEPLOY / "grpc-service-config.json").read_text())
    assert published == service_config(DEFAULT_RETRIES)
