"""The names that a release gave its users are all still there."""

import json
import sys
from pathlib import Path

from octavo.proto.v1 import inference_pb2
from support.servers import octavo

from . import internals
from .chart import chart_values
from .comparing import assert_kept
from .release import TESTS
from .signatures import breaks, public_names


def test_buf_finds_no_break_in_the_proto(release):
    rules = json.dumps({"version": "v2", "breaking": {"use": ["FILE"]}})
    process = octavo(
        *("breaking", ".", "--against", release.folder / "proto", "--config", rules),
        command=[Path(sys.executable).with_name("buf")],
        cwd=Path(inference_pb2.__file__).resolve().parents[1],
    )
    assert process.returncode == 0, process.stdout + process.stderr


def test_public_python_names_keep_their_signatures(release):
    recorded, today = release.read("python"), public_names()
    assert not recorded.keys() - today.keys()
    signatures = {name: signature for name, signature in recorded.items() if signature}
    assert signatures
    assert not [f"{n} {fault}" for n in signatures for fault in breaks(signatures[n], today[n])]


def test_error_reasons_keep_their_statuses(release):
    assert_kept(release.read("errors"), internals.error_statuses())


def test_the_chart_keeps_its_values(release):
    assert_kept(release.read("chart"), chart_values(TESTS.parent))
