"""The request wins over the bundle's defaults."""

import pytest

from octavo.model.manifest import GenerationDefaults, read_manifest
from octavo.proto.v1.options import Options
from octavo.server.tasks.options import choose_strategy, resolve

BEAMS = {"num_beams": 4}
SAMPLES = {"temperature": 0.6}


@pytest.mark.parametrize(
    ("defaults", "options", "streams", "expected"),
    [
        (BEAMS, {}, False, (0, 4)),
        (BEAMS, {"temperature": 0}, False, (0, 4)),
        (BEAMS, {"temperature": 0, "num_beams": 1}, False, (0, 1)),
        (BEAMS, {"temperature": 0.7}, False, (0.7, 1)),
        (BEAMS, {}, True, (0, 1)),
        (SAMPLES, {}, False, (0.6, 1)),
        (SAMPLES, {"temperature": 0}, False, (0, 1)),
        (SAMPLES, {"num_beams": 2}, False, (0, 2)),
    ],
)
def test_temperature_and_beams(defaults, options, streams, expected):
    strategy = choose_strategy(Options(**options), GenerationDefaults(**defaults), streams)
    assert (strategy.temperature, strategy.num_beams) == expected


@pytest.mark.parametrize(
    ("defaults", "options", "expected"),
    [
        ({"max_length": 50, "min_length": 20}, {}, (40, 10)),
        ({"max_length": 8}, {}, (256, 0)),
        ({"max_tokens": 5000}, {}, (1014, 0)),
        ({"max_tokens": 30, "min_tokens": 20}, {"max_tokens": 5, "min_tokens": 0}, (5, 0)),
        ({"max_tokens": 30}, {"min_tokens": 60}, (60, 60)),
    ],
)
def test_lengths_after_a_prompt_of_ten(bundle, defaults, options, expected):
    generation, options = GenerationDefaults(**defaults), Options(**options)
    manifest = read_manifest(bundle("llama")).model_copy(update={"generation": generation})
    decoding = resolve(options, choose_strategy(options, generation, False), manifest, 10)
    assert (decoding.max_tokens, decoding.min_tokens) == expected
