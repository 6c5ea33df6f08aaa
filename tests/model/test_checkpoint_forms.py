"""Export takes checkpoints as people really have them."""

import io
import json
import os
import shutil

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file

from octavo.export.bundle import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.export.verify.samples import built_in_lines
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError, InputError
from octavo.model.hub import locate
from octavo.model.manifest import read_manifest
from octavo.model.tokenizers import TokenizerFiles
from support import checkpoints
from support.models import LocalModel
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


def train_pieces(path, lines, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=110, minloglevel=2, **options
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
    return [processor.id_to_piece(number) for number in range(len(processor))]


@pytest.mark.parametrize(
    ("model", "family", "files"),
    [
        (checkpoints.MINILM, "bert", ["vocab.txt"]),
        slow("distilbert/distilbert-base-cased-distilled-squad", "distilbert", ["vocab.txt"]),
        slow("openai-community/gpt2", "gpt2", ["vocab.json", "merges.txt"]),
        slow("FacebookAI/roberta-base", "roberta", ["vocab.json", "merges.txt"]),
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


def test_marian_takes_a_language_tag_as_one_id_and_never_emits_padding(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    lines = built_in_lines()
    pieces = train_pieces(folder / "source.spm", lines) + train_pieces(
        folder / "target.spm", [line[::-1] for line in lines]
    )
    tokens = list(dict.fromkeys(["<pad>", "</s>", "<unk>", ">>it<<", ">>fr<<", *pieces]))
    tokens += [f"unused{number}" for number in range(262 - len(tokens))]
    (folder / "vocab.json").write_text(
        json.dumps({token: number for number, token in enumerate(tokens)})
    )
    checkpoints.TINY["marian"](tmp_path / "weights")
    only(tmp_path / "weights", folder, "generation_config.json", "model.safetensors")
    (folder / "tokenizer_config.json").unlink()
    theirs = transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    )

    model, reference = LocalModel(export(folder)), Oracle(folder)
    for line in lines[:3]:
        job = model.add(f">>it<< {line}", num_beams=4, num_return_sequences=4, max_tokens=12)
        assert job.source == theirs(f">>it<< {line}").input_ids
        assert job.source[0] == 3
        expected, scores = reference.search(
            job.source, num_beams=4, num_return_sequences=4, max_new_tokens=12
        )
        assert [output.tokens for output in model.outputs(job)] == expected
        assert [output.score for output in model.outputs(job)] == pytest.approx(scores, abs=2e-4)
        assert 0 not in np.concatenate(expected)
    with pytest.raises(InputError, match=r"no language >>xx<<.*>>fr<< >>it<<"):
        model.add(">>xx<< Hello")


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_weights_with_old_names_give_the_same_bundle(checkpoint, bundle, tmp_path, zipped):
    folder = shutil.copytree(checkpoint("bert"), tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    renamed = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma"): value.clone()
        for name, value in tensors.items()
    }
    torch.save(renamed, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    (folder / "model.safetensors").unlink()
    assert read_manifest(export(folder)).digest == read_manifest(bundle("bert")).digest


def test_a_pickles_code_is_never_run(checkpoint, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = only(checkpoint("bert"), tmp_path / "model", "tokenizer.json")
    torch.save({"weight": MakesAFolder()}, folder / "pytorch_model.bin")
    with pytest.raises(CheckpointError, match="never runs a pickle's code"):
        export(folder)
    assert not (tmp_path / "ran").exists()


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
    ],
)
def test_a_module_that_cannot_be_expressed_is_refused(checkpoint, tmp_path, file, content, message):
    folder = shutil.copytree(checkpoint("sentence-mean"), tmp_path / "model")
    (folder / file).write_text(json.dumps(content))
    with pytest.raises(CheckpointError, match=message):
        export(folder)
