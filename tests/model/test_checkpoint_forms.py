"""Export takes checkpoints as people really have them."""

import json
import shutil

import numpy as np
import pytest
import transformers
from safetensors.torch import load_file, save_file

from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.export.verify.samples import built_in_lines
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.hub import locate
from octavo.model.manifest import read_manifest
from octavo.model.tokenizers import TokenizerFiles
from support import checkpoints
from support.models import LocalEncoder, LocalModel
from support.oracle import Oracle
from support.tiers import slow

TEXTS = [*built_in_lines(), "  Héllo,  wörld\t東京 ＡＢ 🦒 ", "a<mask> [MASK] <extra_id_3> b</s>"]


def export(folder):
    export_checked(Checkpoint(folder), folder.with_name("out"), "fp32", Customization("test"))
    return folder.with_name("out")


def only(source, target, *names):
    target.mkdir(exist_ok=True)
    for name in ("config.json", "tokenizer_config.json", *names):
        if (source / name).exists():
            shutil.copy(source / name, target)
    return target


@pytest.mark.parametrize(
    ("model", "family", "files"),
    [
        (checkpoints.MINILM, "bert", ["vocab.txt"]),
        slow("distilbert/distilbert-base-cased-distilled-squad", "distilbert", ["vocab.txt"]),
        slow("openai-community/gpt2", "gpt2", ["vocab.json", "merges.txt"]),
        slow("FacebookAI/roberta-base", "roberta", ["vocab.json", "merges.txt"]),
        slow("sentence-transformers/all-mpnet-base-v2", "mpnet", ["vocab.txt"]),
        (checkpoints.T5_SMALL, "t5", ["spiece.model"]),
        slow("FacebookAI/xlm-roberta-base", "xlm-roberta", ["sentencepiece.bpe.model"]),
    ],
)
def test_old_tokenizer_files_give_the_same_ids(tmp_path, model, family, files):
    source = locate(model, weights=False)
    ours = TokenizerFiles(only(source, tmp_path, *files), family).tokenizer
    theirs = transformers.AutoTokenizer.from_pretrained(source)
    for text in TEXTS:
        assert ours.encode(text).ids == theirs(text).input_ids, text
    assert ours.encode(*TEXTS[:2]).ids == theirs(*TEXTS[:2]).input_ids


def test_added_tokens_work(tmp_path):
    folder = only(locate(checkpoints.T5_SMALL, weights=False), tmp_path / "model", "spiece.model")
    (folder / "added_tokens.json").write_text('{"<pump>": 32100, "<valve>": 32101}')
    checkpoints.t5(tmp_path / "weights", vocab_size=32102)
    only(tmp_path / "weights", folder, "model.safetensors")
    (folder / "tokenizer_config.json").unlink()
    model = LocalModel(export(folder))
    job = model.add("the <valve> failed", max_tokens=5)
    assert 32101 in job.source
    assert model.tokens(job) == Oracle(folder).generate(job.source, max_new_tokens=5)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "pooling_mode 'weightedmean'"),
        (
            "1_Pooling/config.json",
            {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True},
            "'cls.max'",
        ),
        ("modules.json", [{"type": "models.LSTM", "path": ""}], "LSTM is not supported"),
        ("1_Pooling/config.json", None, "names 1_Pooling, and 1_Pooling/config.json is missing"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {}}}, "processing_kwargs"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "modality_config"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("config_sentence_transformers.json", {"default_prompt_name": "q"}, "default_prompt_name"),
    ],
)
def test_a_module_that_cannot_be_expressed_is_refused(checkpoint, tmp_path, file, content, message):
    folder = shutil.copytree(checkpoint("sentence-mean"), tmp_path / "model")
    (folder / file).write_text(json.dumps(content)) if content else (folder / file).unlink()
    with pytest.raises(CheckpointError, match=message):
        export(folder)


def edited(source, tmp_path, file, **changes):
    folder = shutil.copytree(source, tmp_path / "model")
    checkpoints.edit_json(folder / file, **changes)
    return folder


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
def test_the_names_of_a_wrapped_model_give_the_same_bundle(checkpoint, bundle, tmp_path, prefix):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "model")
    tensors = load_file(path := folder / "model.safetensors")
    save_file({prefix + name: each for name, each in tensors.items()}, path)
    assert read_manifest(export(folder)).digest == read_manifest(bundle("llama")).digest


@pytest.mark.parametrize(
    ("start", "cause"),
    [("version https://git-lfs.github.com/spec/v1", "git lfs pull"), ("<!DOCTYPE html>", "proxy")],
)
def test_what_was_saved_in_the_place_of_weights_is_named(checkpoint, tmp_path, start, cause):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "model")
    (folder / "model.safetensors").write_text(start)
    with pytest.raises(CheckpointError, match=cause):
        export(folder)


def test_a_text_is_cut_on_the_side_that_the_tokenizer_names(checkpoint, tmp_path):
    folder = edited(
        checkpoint("bert-tag"), tmp_path, "tokenizer_config.json", truncation_side="left"
    )
    model, theirs = LocalEncoder(export(folder)), Oracle(folder).tokenizer
    review = "Dull, and slow. " * 400 + "But what an end!"
    for texts in ([review], ["Was it good? " * 20, review]):
        (given,) = model.inputs([texts])
        assert given.ids == theirs(*texts, truncation=True, max_length=200).input_ids
        assert given.last.offsets[-1] == (len(review) - 1, len(review))


@pytest.mark.parametrize(
    ("model", "family", "settings"),
    [
        (checkpoints.MINILM, "bert", {"do_lower_case": False}),
        (checkpoints.MINILM, "bert", {"strip_accents": False, "tokenize_chinese_chars": False}),
        (checkpoints.MINILM, "bert", {"additional_special_tokens": ["[E1]", "storm"]}),
        slow("FacebookAI/roberta-base", "roberta", {"add_prefix_space": True}),
    ],
)
def test_settings_win_over_the_tokenizers_own_file(tmp_path, model, family, settings):
    only(source := locate(model, weights=False), tmp_path, "tokenizer.json")
    checkpoints.edit_json(tmp_path / "tokenizer_config.json", **settings)
    texts = [*TEXTS, "A [E1] brainstorm"]
    ours, before = (TokenizerFiles(each, family).tokenizer for each in (tmp_path, source))
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts).input_ids
    assert [ours.encode(text).ids for text in texts] == expected
    assert [before.encode(text).ids for text in texts] != expected


@pytest.mark.parametrize(
    ("model", "family", "file", "settings"),
    [
        (checkpoints.MINILM, "bert", "vocab.txt", {"tokenizer_class": "BertJapaneseTokenizer"}),
        (checkpoints.MINILM, "bert", "tokenizer.json", {"split_special_tokens": True}),
        (checkpoints.SMOL, "llama", "tokenizer.json", {"add_prefix_space": True}),
        slow(
            "FacebookAI/xlm-roberta-base",
            "xlm-roberta",
            "tokenizer.json",
            {"add_prefix_space": False},
        ),
    ],
)
def test_a_tokenizer_setting_that_cannot_be_followed_is_refused(
    tmp_path, model, family, file, settings
):
    only(locate(model, weights=False), tmp_path, file)
    checkpoints.edit_json(tmp_path / "tokenizer_config.json", **settings)
    with pytest.raises(CheckpointError, match="BertJapanese|" + next(iter(settings))):
        TokenizerFiles(tmp_path, family)


@pytest.mark.parametrize("name", ["llama", "mistral", "phi3"])
@pytest.mark.parametrize("legacy", [False, True])
def test_a_space_follows_a_special_token_where_it_does_in_transformers(
    checkpoint, tmp_path, name, legacy
):
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy}
    folder = edited(checkpoint(name), tmp_path, "tokenizer_config.json", **settings)
    ours, theirs = TokenizerFiles(folder, name).tokenizer, Oracle(folder).tokenizer
    for text in ("a fine</s>day", " far off ", "<s> f"):
        assert ours.encode(text).ids == theirs(text).input_ids, text


def test_a_chat_model_stops_at_its_tokenizers_end_token_too(checkpoint, tmp_path):
    folder = edited(checkpoint("llama"), tmp_path, "generation_config.json", eos_token_id=289)
    stale = Oracle(folder).generate([2, 9], max_new_tokens=6)
    turn_end = Oracle(folder).tokenizer.convert_ids_to_tokens(stale[3])
    checkpoints.edit_json(folder / "tokenizer_config.json", eos_token=turn_end)
    assert LocalModel(export(folder)).generate([2, 9]) == stale[: stale.index(stale[3]) + 1]


def test_a_checkpoint_that_samples_keeps_to_the_best_50(checkpoint, tmp_path):
    settings = {"do_sample": True, "temperature": 50.0}
    folder = edited(checkpoint("llama"), tmp_path, "generation_config.json", **settings)
    model = LocalModel(export(folder))
    drawn = {model.generate([2, 9], max_tokens=1, seed=seed)[0] for seed in range(400)}
    assert drawn == set(np.argsort(-Oracle(folder).logprobs([], [2, 9])[-1])[:50].tolist())


@pytest.mark.parametrize("has_tools", [False, True])
def test_a_template_for_tools_is_used_as_transformers_uses_it(checkpoint, tmp_path, has_tools):
    theirs = transformers.AutoTokenizer.from_pretrained(checkpoint("llama"))
    theirs.chat_template = {
        "default": "\n{{ messages[0].content }}\n",
        "tool_use": "  {% if true %}{{ tools | length }} tools{% endif %}\n{{ 1 + 1 }}\n",
    }
    theirs.save_pretrained(tmp_path)
    asked = {"tools": [{"type": "function"}] if has_tools else None, "tokenize": False}
    messages, ours = (
        [{"role": "user", "content": "Hi"}],
        TokenizerFiles(tmp_path, "llama").chat_template,
    )
    expected = theirs.apply_chat_template(messages, **asked)
    assert theirs.apply_chat_template(messages, chat_template=ours, **asked) == expected
    assert ("1 tools" in expected) == has_tools
