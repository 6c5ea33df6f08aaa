import json
import re

import pytest

from octavo.cli.models import brief_languages
from support.servers import octavo


def test_it_lists_each_model_in_a_row_or_as_json(server, client):
    models = client.list_models()
    header, *lines = octavo("models", "--server", server.address).stdout.splitlines()
    rows = [dict(zip(*(re.split("  +", x) for x in (header, line)), strict=True)) for line in lines]
    assert [row["NAME"] for row in rows] == [model.name for model in models]
    assert rows[0] == {
        "NAME": "t5",
        "TASKS": ",".join(models[0].tasks),
        "DEVICE": "cpu",
        "PRECISION": models[0].precision,
        "MAX INPUT": "512",
        "CONTEXT": str(models[0].context_length),
        "LANGUAGES": "en to de, fr, ro",
    }
    listed = json.loads(octavo("models", "--json", "--server", server.address).stdout)
    assert [(each["digest"], each["defaults"]) for each in listed] == [
        (model.digest, model.defaults) for model in models
    ]


@pytest.mark.parametrize(
    ("directions", "any_pair_of", "brief"),
    [
        ([], [], "-"),
        ([("", "en"), ("en", "de")], [], "any to en; en to de"),
        ([("en", str(number)) for number in range(40)], [], "en to 40 languages"),
        ([(str(number), "en") for number in range(40)], [], "40 pairs"),
        ([("en", "de")], [*map(str, range(200))], "any pair of 200 languages"),
    ],
)
def test_many_languages_are_counted(directions, any_pair_of, brief):
    assert brief_languages(directions, any_pair_of) == brief
