"""Each flag, choice and variable of a release is still taken, and sets what it did."""

import pytest

from .comparing import plain
from .internals import read_command
from .release import releases

# A default may change if the new one refuses nothing that worked. Name it here: "serve.max_queue".
NEW_DEFAULTS = set()

pytestmark = pytest.mark.parametrize(
    ("command", "recorded"),
    [
        pytest.param(command, recorded, id=f"{release.name}-{command}")
        for release in releases()
        for command, recorded in release.read("flags").items()
    ],
)


def test_flags_and_variables_set_what_they_did(command, recorded):
    base, before = recorded["base"], recorded["defaults"]
    defaults = plain(read_command(base, {}))
    assert defaults.get("command", command) == command
    for case in recorded["cases"]:
        try:
            values = plain(read_command(base + case["arguments"], case["variables"]))
        except SystemExit:
            pytest.fail(f"{command} refuses {case}")
        # A setting that was renamed shows as a change to one that the release did not have.
        renamed = [values[n] for n in values.keys() - before.keys() if values[n] != defaults[n]]
        for name, value in case["sets"].items():
            assert value in ([values[name]] if name in values else renamed), case


def test_defaults_change_only_on_purpose(command, recorded):
    before, today = recorded["defaults"], plain(read_command(recorded["base"], {}))
    changed = {f"{command}.{n}" for n in before.keys() & today.keys() if before[n] != today[n]}
    assert changed <= NEW_DEFAULTS
