"""Programs written against a release get the same from today's server."""

import json
import sys

import pytest

from support.servers import octavo

from .comparing import assert_answers_kept, assert_kept
from .observing import metrics_of, output_of, reply_to
from .release import KEY, importing

pytestmark = pytest.mark.xdist_group("promises")


@pytest.mark.parametrize("client", ["released", "current"])
def test_every_call_of_both_clients(release, serving, client):
    calls, archive = release.read("calls"), release.folder / "client.zip"
    process = octavo(
        serving.address,
        KEY,
        command=(sys.executable, "-P", "-m", "promises.calling"),
        env=importing(archive) if client == "released" else importing(),
        input=json.dumps(calls),
    )
    assert process.returncode == 0, process.stderr
    answers = json.loads(process.stdout)
    assert answers["client"].startswith(str(archive)) == (client == "released")
    assert_answers_kept(calls, answers["blocking"])
    assert_answers_kept(calls, answers["async"])


def test_every_http_route(release, serving):
    requests = release.read("routes")
    assert_answers_kept(requests, {name: reply_to(serving, requests[name]) for name in requests})


def test_the_commands_that_call_a_server(release, serving, tmp_path):
    commands = release.read("commands")
    outputs = {name: output_of(serving, commands[name], tmp_path) for name in commands}
    assert_answers_kept(commands, outputs)


def test_metrics_keep_their_names_types_and_labels(release, serving):
    assert_kept(release.read("metrics"), metrics_of(serving))
