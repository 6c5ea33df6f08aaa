"""What the spec can say, and no family does yet, is computed rightly or refused by name."""

from dataclasses import replace

import numpy as np
import pytest

from octavo.export.graphs.encoding import Encoding
from octavo.export.graphs.positions import rotation_table
from octavo.export.graphs.weights_file import WeightsFile
from octavo.export.graphs.wiring import Graphs
from octavo.model import families
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.manifest import DEVICES, WEIGHTS_FILE
from octavo.model.spec import Rotary


def build(checkpoint, spec, folder, precision):
    with (folder / WEIGHTS_FILE).open("wb") as file:
        encoding = Encoding(precision, *DEVICES[precision])
        graphs = Graphs(spec, checkpoint, WeightsFile(file), encoding, lambda: None)
        return {name: graph.model(name) for name, graph in graphs.build()}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("stack", "part", "phrase"),
    [
        ("encoder", "attention", "window in an encoder"),
        ("decoder", "cross_attention", "window in cross-attention"),
    ],
)
def test_a_window_that_would_be_dropped_is_refused(
    checkpoint, tmp_path, precision, stack, part, phrase
):
    source = Checkpoint(checkpoint("t5"))
    spec = families.describe(source)
    first, *others = getattr(spec, stack).layers
    windowed = replace(first, **{part: replace(getattr(first, part), window=4)})
    spec = replace(spec, **{stack: replace(getattr(spec, stack), layers=(windowed, *others))})
    with pytest.raises(CheckpointError, match=phrase):
        build(source, spec, tmp_path, precision)


def test_two_rotary_tables_each_keep_their_own_values(checkpoint, tmp_path):
    source = Checkpoint(checkpoint("t5"))
    spec = families.describe(source)
    stacks = {
        name: replace(stack, positions=Rotary((frequency,) * (stack.heads.size // 2)))
        for name, stack, frequency in (("encoder", spec.encoder, 1), ("decoder", spec.decoder, 0.1))
    }
    models = build(source, replace(spec, **stacks), tmp_path, "fp32")
    for name, stack in stacks.items():
        tensors = models[name].graph.initializers
        (table,) = (tensors[key].const_value for key in tensors if key.startswith("rotation"))
        table.base_dir = tmp_path
        np.testing.assert_array_equal(table, rotation_table(stack.positions, stack.max_length))
