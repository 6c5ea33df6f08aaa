"""Real `octavo` processes."""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from octavo.client import Client

OCTAVO = str(Path(sys.executable).with_name("octavo"))
SERVICE = "octavo.v1.InferenceService"
FREE_PORTS = ["--grpc-port", "0", "--http-port", "0"]


def octavo(*arguments, env=None, command=(OCTAVO,), **how):
    command = [*command, *map(str, arguments)]
    env = os.environ | (env or {})
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=300, **how)


def assert_fails(process, *phrases):
    assert process.returncode == 1, process.stderr
    assert "Traceback" not in process.stderr
    for phrase in phrases:
        assert phrase in process.stderr


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def refusal(call, *arguments, **options):
    """A failed call's status, its ErrorInfo's reason, and its message."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    error, info = caught.value, error_details_pb2.ErrorInfo()
    if details := dict(error.trailing_metadata() or ()).get("grpc-status-details-bin"):
        status_pb2.Status.FromString(details).details[0].Unpack(info)
    return error.code().name, info.reason, error.details()


class Server:
    def __init__(self, *arguments, env=None, command=(OCTAVO,), cwd=None):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "serve", *FREE_PORTS, *map(str, arguments)],
                stderr=log,
                env=os.environ | (env or {}),
                cwd=cwd,
            )

    def __enter__(self):
        def ready():
            assert self.process.poll() is None, self.log
            return re.search(r"gRPC on ([^\s,]+), metrics on (\S+)/metrics", self.log)

        try:
            self.address, self.http = wait_until(ready, 180).groups()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    def client(self, retries=0, **options):
        return Client(self.address, retries=retries, **options)

    def openai(self, **options):
        import openai

        options = {"api_key": "none", "max_retries": 0, "timeout": 120} | options
        return openai.OpenAI(base_url=f"{self.http}/v1", **options)

    def post(self, path, body, **headers):
        """The connection, with the request sent and its reply unread."""
        connection = http.client.HTTPConnection(self.http.removeprefix("http://"), timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("POST", path, data, {"Content-Type": "application/json"} | headers)
        return connection

    def ask(self, path, body, **headers):
        with closing(self.post(path, body, **headers)) as connection:
            reply = connection.getresponse()
            return reply.status, json.load(reply)

    def get(self, path):
        try:
            with urllib.request.urlopen(self.http + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == f"octavo_{name}" and labels.items() <= sample.labels.items()
        )

    def health(self):
        with grpc.insecure_channel(self.address) as channel:
            request = health_pb2.HealthCheckRequest(service=SERVICE)
            reply = health_pb2_grpc.HealthStub(channel).Check(request, timeout=30)
        return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)

    def wait_until_idle(self):
        gauges = "requests_running", "requests_waiting", "queue_used_requests", "queue_used_bytes"
        wait_until(lambda: not any(map(self.metric, (*gauges, "kv_cache_used_bytes"))))


class FaultyServer(Server):
    """A fault is "hang", "hang the probe", "fail", "break", "slow grammars" or a step's delay."""

    def __init__(self, *arguments, env=None):
        self._switches = tempfile.TemporaryDirectory()
        self._switch = Path(self._switches.name) / "fault"
        self.set_fault("")
        command = sys.executable, "-P", Path(__file__).with_name("faults.py")
        own = {"FAULT_SWITCH": str(self._switch), "PYTHONPATH": str(Path(__file__).parents[1])}
        super().__init__(*arguments, command=command, env=own | (env or {}))

    def set_fault(self, fault):
        self._switch.with_name("next").write_text(str(fault))
        self._switch.with_name("next").replace(self._switch)

    def check_recovers(self):
        self.set_fault("")
        self.wait_until_idle()
        assert "Traceback" not in self.log

    def hang_in_a_step(self):
        """Returns once a running request's step hangs, so that no later call can be in it."""
        hung = self._switch.with_suffix(".hung")
        hung.unlink(missing_ok=True)
        self.set_fault("hang")
        wait_until(hung.exists)
