import json
import re
from contextlib import suppress
from datetime import date
from itertools import product

import pytest

from octavo.model.bundle import Bundle
from octavo.server.text.dates import with_real_dates
from octavo.server.text.grammars import Grammars
from octavo.server.text.spelling import Spelling
from support.checkpoints import SMOL


def test_the_pattern_has_the_calendars_years_and_leap_days():
    pattern = json.loads(with_real_dates('{"format": "date"}'))["allOf"][0]["pattern"]
    for year, (month, day) in product(range(10_000), [(2, 28), (2, 29), (12, 31)]):
        real = None
        with suppress(ValueError):
            real = date(year, month, day)
        assert bool(re.match(pattern, f"{year:04}-{month:02}-{day:02}")) == bool(real)


def test_a_value_that_looks_like_a_schema_is_left_alone():
    inner = {"format": "date"}
    schema = {"properties": {"enum": inner, "b": {"const": inner}, "c": {"enum": [inner]}}}
    properties = json.loads(with_real_dates(json.dumps(schema)))["properties"]
    assert "allOf" in properties.pop("enum")
    assert properties == {"b": {"const": inner}, "c": {"enum": [inner]}}


@pytest.mark.parametrize(("kind", "time"), [("date", ""), ("date-time", "T10:00:00Z")])
def test_a_grammar_allows_only_days_that_exist(bundle, kind, time):
    opened = Bundle(bundle(SMOL, "auto"))
    tokenizer = opened.tokenizer.output
    grammars = Grammars(opened, Spelling(tokenizer))

    def allows(day):
        schema = json.dumps({"type": "string", "format": kind, "pattern": "^[0-2]"})
        grammar = grammars.compile("json_schema", schema, False)
        for character in f'"{day}{time}"':
            if not grammar.mask[token := tokenizer.token_to_id(character)]:
                return False
            grammar.accept(token)
        return True

    assert all(map(allows, ["2024-02-29", "2000-02-29", "1999-12-31", "0001-01-01"]))
    assert not any(map(allows, ["2023-02-29", "1900-02-29", "0000-01-01", "2023-04-31"]))
    assert not allows("3000-01-01")
