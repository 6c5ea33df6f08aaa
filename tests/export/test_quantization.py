"""Outliers cost a quantized bundle little, and its weights stay within the kernels' bounds."""

import shutil

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

from octavo.export.bundle import write_bundle
from octavo.export.operators.balancing import InputStatistics, balance
from octavo.export.operators.quantization import SET_LENGTH, quantize
from octavo.export.plan import Customization
from octavo.export.verify import distances
from octavo.export.verify.calibration import calibration_lines
from octavo.export.verify.checked_export import export_checked
from octavo.export.verify.samples import built_in_lines
from octavo.model.checkpoint import Checkpoint
from support.checkpoints import SMOL
from support.models import LocalModel
from support.operators import normal
from support.oracle import Oracle

TOKENS = np.random.default_rng(0).integers(3, 260, 150).tolist()


def rescaled(checkpoint, folder, louder, quieter, factor):
    """The same function, with one channel `factor` times as large between two tensors."""
    shutil.copytree(checkpoint("llama"), folder)
    tensors = load_file(folder / "model.safetensors")
    tensors[louder][0] *= factor
    tensors[quieter][:, 0] /= factor
    save_file(tensors, folder / "model.safetensors")
    return Checkpoint(folder)


def divergence(source, bundle):
    return Oracle(source.folder).divergence(LocalModel(bundle), [], TOKENS).mean()


@pytest.mark.parametrize("factor", [300, 0.01])
def test_an_outlier_in_a_norm_costs_int8_nothing(checkpoint, tmp_path, factor):
    source = rescaled(checkpoint, tmp_path / "m", "model.norm.weight", "lm_head.weight", factor)
    export_checked(source, tmp_path / "out", "auto", Customization("m"))
    assert LocalModel(tmp_path / "out").manifest.precision == "int8"
    assert 0 < divergence(source, tmp_path / "out") < 0.005


def test_calibration_finds_an_outlier_that_no_norm_shows(checkpoint, tmp_path):
    names = (f"model.layers.0.mlp.{name}_proj.weight" for name in ("up", "down"))
    source = rescaled(checkpoint, tmp_path / "m", *names, 300)
    write_bundle(source, tmp_path / "plain", "int8", Customization("m"))
    export_checked(source, tmp_path / "out", "int8", Customization("m"))
    assert divergence(source, tmp_path / "out") < 0.02 < divergence(source, tmp_path / "plain")


def test_int8_takes_its_full_range_where_the_bounds_cost_too_much(
    checkpoint, tmp_path, monkeypatch
):
    source = Checkpoint(checkpoint("llama-wide"))

    def export(name):
        manifest, *_ = export_checked(source, tmp_path / name, "auto", Customization("m"))
        nodes = ir.load(tmp_path / name / "decoder.onnx").graph
        bounded = {node.attributes["bounded"].value for node in nodes if node.op_type == "LinearV2"}
        return manifest.divergence, bounded

    measured, bounded = export("first")
    assert bounded == {1}
    assert 0 < divergence(source, tmp_path / "first") < distances.MOST_DIVERGENCE
    for name, expected in (("second", {0, 1}), ("third", {0})):
        monkeypatch.setattr(distances, "MOST_DIVERGENCE", measured)
        measured, bounded = export(name)
        assert bounded == expected


def test_calibration_skips_the_lines_that_a_tokenizer_cannot_encode(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "m")
    tokenizer = Tokenizer(WordLevel({word: n for n, word in enumerate(["a", "b", "c", "d"])}))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    source, own = Checkpoint(folder), ["a b c", "d d a"]
    result = export_checked(source, tmp_path / "out", "auto", Customization("m"), lines=own)
    assert result.manifest.precision == "int8"


def test_export_is_not_measured_on_the_lines_that_it_learned_from():
    assert set(calibration_lines()).isdisjoint(built_in_lines())


def test_int8_takes_a_byte_a_weight(bundle):
    graph = ir.load(bundle(SMOL, "auto") / "decoder.onnx").graph
    assert "MatMul" not in {node.op_type for node in graph}
    layers = [node for node in graph if node.op_type == "LinearV2"]
    constants = [value.const_value for node in layers for value in node.inputs if value]
    assert sum(each.nbytes for each in constants if each is not None) < 1.03 * 134.5e6


@given(st.integers(0, 2**32 - 1), st.integers(1, 200), st.floats(0, 1), st.integers(-60, 60))
def test_no_sum_of_a_set_leaves_16_bits(seed, inputs, density, exponent):
    rng = np.random.default_rng(seed)
    matrix = (
        normal(rng, 64, inputs) * (rng.random((64, inputs)) < density) * np.float32(2**exponent)
    )
    matrix[:8] = np.sign(matrix[:8])
    weight, scales, _ = quantize(matrix, "bounded")
    sets = weight.reshape(-1, 16, 64, 2, 2) - 128.0
    longest_activations = SET_LENGTH + 0.5 * 32**0.5  # if every one is rounded up
    assert np.sqrt((sets**2).sum(axis=(1, 4))).max() * longest_activations < 2**15
    assert np.isfinite(scales).all()


@given(st.integers(0, 2**32 - 1), st.floats(0, 1))
def test_balancing_keeps_the_function_whatever_the_statistics(seed, density):
    rng = np.random.default_rng(seed)
    matrix, x = normal(rng, 70, 33), normal(rng, 33)
    gain, shift, mean, spread = normal(rng, 4, 33) * (rng.random((4, 33)) < density)
    new = balance(matrix, gain, shift, InputStatistics(mean, np.abs(spread)))
    actual = (matrix * new.factors) @ (x * new.gain + new.shift) + new.bias
    np.testing.assert_allclose(actual, matrix @ (x * gain + shift), atol=1e-4)
