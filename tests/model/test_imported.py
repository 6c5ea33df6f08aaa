import json

import pytest

from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.tokenizers.sentence_pieces import as_tokenizer
from support import imported
from support.checkpoints import edit_json
from support.models import LocalModel
from support.servers import Server


def export(folder, precision="fp32"):
    export_checked(Checkpoint(folder), folder / "bundle", precision, Customization("own"))
    return folder / "bundle"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"norm_first": True, "activation": "gelu", "layer_norm_eps": 1e-2, "scales": False},
        {"positions": "table", "bias": False, "own_words": True},
    ],
)
def test_it_gives_the_tokens_of_its_owners_forward_pass(tmp_path, settings):
    theirs = imported.save(tmp_path, **settings)
    ours = LocalModel(export(tmp_path))
    job = ours.add("the grey bird hears a dog", max_tokens=20)
    assert ours.tokens(job) == imported.greedy(theirs, job.source, 1, 2, 20)


def test_int8_takes_norms_that_have_no_bias(tmp_path):
    imported.save(tmp_path, bias=False, norm_first=True)
    assert 0 < LocalModel(export(tmp_path, "int8")).manifest.divergence < 0.02


def test_each_side_is_served_with_its_own_vocabulary(tmp_path):
    imported.save(tmp_path, own_words=True)
    with Server(tmp_path, env={"OCTAVO_CACHE_DIR": str(tmp_path / "cache")}) as server:
        client = server.client()
        assert max(client.tokenize(imported.TEXTS[1])) > client.list_models()[0].vocabulary_size
        words = client.translate(imported.TEXTS[1], target="xx", min_tokens=5).text.split()
        assert words and {word.lower() for word in words} <= {*imported.WORDS, "<unk>"}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"nhead": 2}, "from yours. Check nhead"),
        ({"norm_first": True}, "from yours"),
        ({"activation": "gelu"}, "from yours"),
        ({"scale_embeddings": None}, "from yours"),
        ({"positions": " Sines-then-cosines"}, "from yours"),
        ({"positions": "sine"}, "must be sinusoidal, sines-then-cosines or the name of a stored"),
        ({"before_source": []}, "the tokenizer makes"),
        ({"decoder_start_token_id": 0}, "must start with decoder_start_token_id"),
        ({"nhead": 5}, "does not divide"),
        ({"norm_frist": True}, "'norm_frist' is not a setting"),
        ({"head": "generator"}, "no generator.weight. They have model.generator"),
        ({"transformer": "transformer"}, "They have model.transformer.encoder"),
        ({"samples": None}, "samples must name a file"),
        ({"weights": "../best.pt"}, "weights must name a file"),
        ({"tokenizer": "samples.json"}, "neither a tokenizer.json nor"),
        ({"eos_token_id": 900}, "token 900"),
    ],
)
def test_a_wrong_config_is_refused_with_its_cause(tmp_path, change, phrase):
    imported.save(tmp_path)
    edit_json(tmp_path / "config.json", **change)
    with pytest.raises(CheckpointError, match=phrase):
        export(tmp_path)
    assert not (tmp_path / "bundle").exists()


def test_every_sample_is_checked(tmp_path):
    imported.save(tmp_path)
    samples = json.loads((tmp_path / "samples.json").read_text())
    samples[1]["logits"][7] += 0.01
    (tmp_path / "samples.json").write_text(json.dumps(samples))
    with pytest.raises(CheckpointError, match="sample 2"):
        export(tmp_path)


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
@pytest.mark.parametrize("fallback", [False, True])
def test_a_sentencepiece_model_keeps_its_ids(tmp_path, kind, fallback):
    theirs = imported.train_pieces(
        tmp_path / "m", model_type=kind, byte_fallback=fallback, vocab_size=45 + 256 * fallback
    )
    ours = as_tokenizer((tmp_path / "m").read_bytes())
    for text in (*imported.TEXTS, " the  greyhound ｃａｔ 猫猫 yodels"):
        assert ours.encode(text).ids == theirs.encode(text)
