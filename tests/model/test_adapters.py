"""A LoRA adapter that PEFT trained exports by merging into its base."""

import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from octavo.export.bundle import write_bundle
from octavo.export.plan import Customization
from octavo.model.errors import CheckpointError
from octavo.model.manifest import read_manifest
from octavo.model.opening import open_checkpoint
from support.checkpoints import SMOL, T5_SMALL, edit_json
from support.models import LocalEncoder, LocalModel
from support.oracle import Oracle, encode
from support.servers import Server, assert_fails, octavo
from support.tiers import slow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IDS = [*range(100, 120)]


def trained(model, folder, labels=None, **settings):
    """A few steps on one example, at a rate that changes the model's answers."""
    torch.manual_seed(0)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4} | settings))
    optimizer = torch.optim.Adam(
        [each for each in adapted.parameters() if each.requires_grad], 5e-3
    )
    for _ in range(4):
        adapted(input_ids=torch.tensor([IDS]), labels=torch.tensor(labels or [IDS])).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    adapted.save_pretrained(folder)
    return adapted.eval()


def merged(folder, base=None):
    checkpoint = open_checkpoint(str(folder), print, base_model=base and str(base))
    write_bundle(checkpoint, out := folder.with_name("out"), "fp32", Customization("m"))
    return out


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("t5", {"target_modules": ["q", "v", "wo"], "use_rslora": True}),
        ("llama", {"target_modules": "all-linear", "use_dora": True}),
        ("llama", {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {"1.self_attn.q_proj": 40}}),
        ("llama-biased", {"bias": "all", "modules_to_save": ["lm_head"]}),
        ("qwen3", {"target_modules": ["lm_head", "o_proj"]}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "bias": "lora_only"}),
        ("phi3", {"target_modules": ["qkv_proj", "gate_up_proj"]}),
        slow(T5_SMALL, {"target_modules": ["q", "v"], "lora_alpha": 32}),
        slow(SMOL, {"target_modules": "all-linear"}),
    ],
)
def test_it_gives_the_tokens_of_peft(checkpoint, tmp_path, name, settings):
    reference = Oracle(checkpoint(name))
    fed = (IDS, [0, *IDS]) if reference.has_encoder else ([], IDS)
    before = reference.logprobs(*fed)
    trained(
        reference.model, folder := tmp_path / "adapter", **settings
    )  # which changes it in place
    if "/" in name:
        edit_json(folder / "adapter_config.json", base_model_name_or_path=name)
    model, expected = LocalModel(merged(folder)), reference.logprobs(*fed)
    assert np.abs(expected - before).max() > 0.1
    np.testing.assert_allclose(model.logprobs(*fed), expected, atol=2e-3 if "/" in name else 1e-4)
    for beams in (1, 3):
        tokens = reference.generate(IDS[:9], num_beams=beams, max_new_tokens=12)
        assert model.generate(IDS[:9], num_beams=beams, max_tokens=12) == tokens


def test_a_new_classifier_on_a_masked_model(checkpoint, tmp_path):
    kind = transformers.AutoModelForSequenceClassification
    base = kind.from_pretrained(checkpoint("xlm-roberta"), num_labels=4)
    adapted = trained(base, tmp_path / "adapter", [3], task_type="SEQ_CLS")
    model = LocalEncoder(merged(tmp_path / "adapter"))
    (given,) = model.inputs(["It rained."])
    expected = encode(adapted, given.ids, given.types)
    np.testing.assert_allclose(model.encode([given])[0], expected, atol=1e-4)


@pytest.fixture
def adapter(checkpoint, tmp_path):
    trained(Oracle(checkpoint("llama")).model, tmp_path / "adapter")
    return tmp_path / "adapter"


def test_it_is_served_by_name_and_takes_another_base(adapter, checkpoint, tmp_path):
    expected = LocalModel(merged(adapter)).generate("ok", max_tokens=8)
    env = {"OCTAVO_CACHE_DIR": str(tmp_path / "cache")}
    with Server(adapter, "--precision", "fp32", env=env) as server, server.client() as client:
        assert client.generate("ok", max_tokens=8, model="adapter").token_ids == expected
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/moved/away")
    command = "export", adapter, "-o", tmp_path / "moved", "--precision", "fp32"
    assert_fails(octavo(*command), "base model was not found", "--base-model", "/moved/away")
    assert octavo(*command, "--base-model", checkpoint("llama")).returncode == 0
    assert LocalModel(tmp_path / "moved").generate("ok", max_tokens=8) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {"peft_type": "IA3"},
        {"init_lora_weights": "pissa"},
        {"layer_replication": [[0, 1]]},
        {"alora_invocation_tokens": [5]},
        {"a_later_setting": True},
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(adapter, changes):
    edit_json(adapter / "adapter_config.json", **changes)
    with pytest.raises(CheckpointError, match=f"{next(iter(changes))} is .*merge_and_unload"):
        merged(adapter)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("llama", {"target_modules": ["embed_tokens"]}, "lora_embedding_A, which is not a weight"),
        ("t5", {"modules_to_save": ["embed_tokens"]}, "embed_tokens.weight, which is not a weight"),
    ],
)
def test_a_change_that_would_be_lost_is_refused(checkpoint, tmp_path, name, settings, cause):
    trained(Oracle(checkpoint(name)).model, tmp_path / "adapter", **settings)
    with pytest.raises(CheckpointError, match=cause):
        merged(tmp_path / "adapter")


def test_an_adapter_that_lacks_its_tensors_is_refused(adapter):
    edit_json(adapter / "adapter_config.json", use_dora=True)
    with pytest.raises(CheckpointError, match="q_proj is incomplete"):
        merged(adapter)
    save_file({}, adapter / "adapter_model.safetensors")
    with pytest.raises(CheckpointError, match="is empty"):
        merged(adapter)


def test_its_own_template_and_end_token_win(adapter):
    (adapter / "chat_template.jinja").write_text("mine")
    (adapter / "tokenizer_config.json").write_text('{"eos_token": "<unk>"}')
    manifest = read_manifest(merged(adapter))
    assert (manifest.chat_template, manifest.generation.end_tokens) == ("mine", (1, 3))


def test_names_that_transformers_has_moved_find_their_weights(checkpoint, tmp_path):
    """As for Gemma 3 with its vision tower."""
    base, reference = (
        shutil.copytree(checkpoint("gemma3"), tmp_path / "base"),
        Oracle(checkpoint("gemma3")),
    )
    trained(reference.model, folder := tmp_path / "adapter", target_modules=["q_proj"])
    for path, old, new in (
        (base / "model.safetensors", "model.", "language_model.model."),
        (folder / "adapter_model.safetensors", ".layers.", ".language_model.layers."),
    ):
        save_file({n.replace(old, new): each.clone() for n, each in load_file(path).items()}, path)
    actual = LocalModel(merged(folder, base)).logprobs([], IDS)
    np.testing.assert_allclose(actual, reference.logprobs([], IDS), atol=1e-4)


def test_another_models_adapter_is_refused(adapter, checkpoint):
    with pytest.raises(CheckpointError, match=r"does not fit .* Is this its base model"):
        merged(adapter, checkpoint("llama-wide"))


def test_an_adapter_beside_whole_weights_is_not_applied_in_silence(adapter, checkpoint, caplog):
    shutil.copytree(checkpoint("llama"), adapter, dirs_exist_ok=True)
    assert open_checkpoint(str(adapter), print).folders == [adapter]
    assert "taken to be merged already" in caplog.text
