"""What cannot be expressed is refused by name, never ignored."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from support.checkpoints import edit_json


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("llama"), tmp_path / "model")


def assert_refused(folder, message):
    with pytest.raises(CheckpointError, match=message):
        export_checked(Checkpoint(folder), folder.parent / "out", "fp32", Customization("test"))
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "'mamba' is not supported. Known: .*llama.*t5"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "rope_type 'longrope'.*Known: .*yarn"),
        ({"rope_scaling": {"type": "yarn", "factor": 0}}, "factor must be above 0"),
        ({"is_causal": False}, "is_causal"),
        ({"rope_parameters": None, "rope_scaling": {"type": "dynamic"}}, "type 'dynamic'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSeq.* must generate"),
        ({"hidden_act": "mish"}, "hidden_act 'mish'"),
        ({"hidden_size": None}, "lacks hidden_size"),
        ({"hidden_size": "48"}, "hidden_size must be a whole number"),
        ({"quantization_config": {}}, "unquantized"),
        ({"num_hidden_layers": 3}, r"(?s)layers.2.self_attn.q_proj.weight is missing.*down_proj"),
        ({"intermediate_size": 99}, r"has shape \(100, 48\), not \(99, 48\)"),
    ],
)
def test_a_setting_in_the_config(folder, changes, message):
    edit_json(folder / "config.json", **changes)
    assert_refused(folder, message)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"typical_p": 0.5}, "typical_p is not supported.*--generation-config"),
        ({"bad_words_ids": [[3, 4]]}, "bad_words_ids"),
        ({"max_new_tokens": -1}, "max_new_tokens is invalid"),
        ({"eos_token_id": 290}, "token 290,"),
    ],
)
def test_a_generation_setting(folder, changes, message):
    edit_json(folder / "generation_config.json", **changes)
    assert_refused(folder, message)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("missing", [False, True])
def test_a_missing_or_truncated_file(folder, name, missing):
    path = folder / name
    path.unlink() if missing else path.write_bytes(path.read_bytes()[:-20])
    assert_refused(folder, name)


def test_a_weight_that_is_not_a_number(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["model.norm.weight"] = tensors["model.norm.weight"] * np.nan
    save_file(tensors, folder / "model.safetensors")
    assert_refused(folder, "model.norm.weight holds NaN")
