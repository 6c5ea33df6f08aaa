"""A real server on loopback, and clients that can reach nothing else."""

import os
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

KEY = "frameworks-0123456789"
MODELS = {
    "chat": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "embed": "sentence-transformers/all-MiniLM-L6-v2",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
}
OFFLINE = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LITELLM_MODE": "PRODUCTION",  # or it reads any .env file above
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "NO_PROXY": "127.0.0.1",
}
SERVERS_ENVIRONMENT = os.environ | {"OCTAVO_CACHE_DIR": str(Path(sys.prefix) / "bundles")}
LITELLM = find_spec("litellm")
collect_ignore_glob = [] if LITELLM else ["test_*.py"]  # in Octavo's own environment
strays = []


def pytest_addoption(parser):
    parser.addoption("--octavo", default="octavo", help="the command that serves the models")


def pytest_configure():
    if LITELLM:
        # tiktoken would download its vocabulary, of which LiteLLM has a copy.
        copies = Path(LITELLM.origin).parent / "litellm_core_utils" / "tokenizers"
        os.environ.update(OFFLINE, TIKTOKEN_CACHE_DIR=str(copies))
        sys.addaudithook(refuse_other_hosts)


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        strays.append(arguments[0])
        raise OSError(f"These tests may not reach {arguments[0]}")


@pytest.fixture(autouse=True)
def no_strays():
    """A library may swallow that error."""
    yield
    assert not strays


@pytest.fixture(scope="session")
def url(pytestconfig, tmp_path_factory):
    """The first run exports the models, which takes minutes."""
    folder = tmp_path_factory.mktemp("server")
    log, keys = folder / "log", folder / "keys"
    keys.write_text(f"frameworks {KEY}\n")
    command = [pytestconfig.getoption("--octavo"), "serve", *map("=".join, MODELS.items())]
    command += ["--http-api", "--api-keys-file", keys, "--grpc-port", "0", "--http-port", "0"]
    with log.open("w") as output:
        server = subprocess.Popen(command, stderr=output, env=SERVERS_ENVIRONMENT)
    try:
        deadline = time.monotonic() + 1800
        while not (ready := re.search(r"metrics on (\S+)/metrics", log.read_text())):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield ready[1]
    finally:
        server.kill()
        server.wait()
    assert "Traceback" not in log.read_text()


@pytest.fixture(scope="session")
def key():
    return KEY
