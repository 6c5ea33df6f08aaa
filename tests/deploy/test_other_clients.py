import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from support.checkpoints import T5_SMALL
from support.programs import PROMPT, ROOT, TRANSLATION, output_of
from support.servers import SERVICE, Server


@pytest.fixture(scope="module")
def address(bundle):
    with Server(bundle(T5_SMALL, "auto")) as server:
        yield server.address


def test_grpcurl_translates_through_reflection(address):
    request = json.dumps({"prompts": [{"text": PROMPT}]})
    reply = output_of("grpcurl", "-plaintext", "-d", request, address, f"{SERVICE}/Generate")
    assert json.loads(reply)["sequences"][0]["text"] == TRANSLATION


@pytest.mark.needs_root
def test_the_go_example_translates(address, tmp_path):
    """It is built against Debian's Go packages, which need no module proxy."""
    example = shutil.copytree(ROOT / "examples/go", tmp_path / "src/octavo")
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    output_of(Path(sys.executable).with_name("buf"), "generate", cwd=example)
    env = os.environ | {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:/usr/share/gocode"}
    command = "go", "run", ".", "-server", address, "The house is wonderful."
    assert output_of(*command, cwd=example, env=env) == f"{TRANSLATION}\n"
