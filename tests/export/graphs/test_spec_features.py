"""What the spec can say, and no family does yet, is computed rightly or refused by name."""

from dataclasses import replace

import pytest

from octavo.export.graphs.encoding import Encoding
from octavo.export.graphs.weights_file import WeightsFile
from octavo.export.graphs.wiring import Graphs
from octavo.model import families
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.manifest import DEVICES, WEIGHTS_FILE


def build(checkpoint, spec, folder, precision):
    with (folder / WEIGHTS_FILE).open("wb") as file:
        encoding = Encoding(precision, *DEVICES[precision])
        graphs = Graphs(spec, checkpoint, WeightsFile(file), encoding, lambda: None)
        return {name: graph.model(name) for name, graph in graphs.build()}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_window_that_would_be_dropped_is_refused(checkpoint, tmp_path, precision):
    source = Checkpoint(checkpoint("t5"))
    spec = families.describe(source)
    first, *others = spec.decoder.layers
    windowed = replace(first, cross_attention=replace(first.cross_attention, window=4))
    spec = replace(spec, decoder=replace(spec.decoder, layers=(windowed, *others)))
    with pytest.raises(CheckpointError, match="window in cross-attention"):
        build(source, spec, tmp_path, precision)
