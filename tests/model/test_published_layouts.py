"""Tiny checkpoints with the files and settings that well-known ones have on the Hub."""

import importlib
import io
import json
import shutil
from functools import partial

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, processors
from transformers.utils import sentencepiece_model_pb2_new

from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.export.verify.samples import built_in_lines
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError, InputError
from octavo.model.tokenizers.sentence_pieces import as_tokenizer
from support import checkpoints
from support.checkpoints import edit_json
from support.models import LocalModel
from support.oracle import Oracle
from support.servers import Server, refusal

LINES = built_in_lines()
TEXTS = [*LINES, "Wait – no.", "A 東 or 東京, ＡＢ  and 🦒"]
FAIRSEQ = ["<s>", "<pad>", "</s>", "<unk>"]
FAIRSEQ_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
FAIRSEQ_DEFAULTS = {"forced_eos_token_id": 2, "bad_words_ids": [[1]]}


@pytest.fixture(autouse=True)
def sentencepiece_stubs(monkeypatch):
    """The package's own need a newer protobuf than gRPC's tools allow."""
    module = importlib.import_module("transformers.convert_slow_tokenizer")
    monkeypatch.setattr(module, "import_protobuf", lambda *_: sentencepiece_model_pb2_new)


def export(folder, **given):
    out = folder.with_name("out")
    export_checked(Checkpoint(folder), out, "fp32", Customization("test", **given))
    return out


def write_json(path, content):
    path.write_text(json.dumps(content))


def train_pieces(path, lines=LINES, size=110, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=size, minloglevel=2, **options
    )
    path.write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
    return [processor.id_to_piece(number) for number in range(len(processor))]


def number(path, tokens):
    write_json(path, {token: place for place, token in enumerate(dict.fromkeys(tokens))})


def weights_only(make, folder, pickled=False, **settings):
    make(folder, **settings)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    if pickled:  # with every name of a tied weight, as before PyTorch 1.6
        state = Oracle(folder).model.state_dict()
        torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
        (folder / "model.safetensors").unlink()
    return folder


def assert_same_ids(model, theirs, prefix=""):
    for text in TEXTS:
        ours = model.tokenizer.encode_texts("text", [prefix + text], False).ids
        assert ours == theirs(prefix + text).input_ids, text


def test_opus_mt(tmp_path):
    folder = weights_only(checkpoints.TINY["marian"], tmp_path / "model", pickled=True)
    source = train_pieces(
        folder / "source.spm", [*LINES, *["a – b – c"] * 9], user_defined_symbols=["▁–"]
    )
    target = train_pieces(folder / "target.spm", [line[::-1] for line in LINES])
    assert "▁–" in source
    tokens = ["<pad>", "</s>", "<unk>", ">>it<<", ">>fr<<", "東", *source, *target]
    number(folder / "vocab.json", [each for each in tokens if "–" not in each and each != "▁the"])
    write_json(folder / "tokenizer_config.json", {"source_lang": "eng", "target_lang": "ita"})
    model, reference = LocalModel(export(folder)), Oracle(folder)
    assert_same_ids(model, reference.tokenizer)
    assert_same_ids(model, reference.tokenizer, ">>it<< ")
    assert [*model.served.vocabulary.lost_in("Wait – no.")] == [5]

    assert model.manifest.has_target_pieces
    for text in [line[::-1] for line in LINES]:
        expected = reference.tokenizer(text_target=text).input_ids[:-1]
        assert model.served.prompts.encode_target("target", text, 999) == expected

    unknown = [*range(len(reference.tokenizer), 262)]
    for line in LINES[:3]:
        job = model.add(f">>it<< {line}", num_beams=4, num_return_sequences=4, max_tokens=12)
        expected, _ = reference.search(
            job.source,
            num_beams=4,
            num_return_sequences=4,
            max_new_tokens=12,
            suppress_tokens=unknown,
        )
        assert [output.tokens for output in model.outputs(job)] == expected
        assert 0 not in np.concatenate(expected)
    with pytest.raises(InputError, match=r"no language >>xx<<.*>>fr<< >>it<<"):
        model.add(">>xx<< Hello")


def fairseq_weights(folder, family, size):
    make = partial(checkpoints.bart, family=family, generation=FAIRSEQ_DEFAULTS)
    return weights_only(make, folder, pickled=True, vocab_size=size, **FAIRSEQ_IDS)


def mbart_50(folder):
    fairseq_weights(folder, "MBart", 164)
    train_pieces(folder / "sentencepiece.bpe.model")
    edit_json(folder / "config.json", tokenizer_class="MBart50Tokenizer")
    write_json(folder / "tokenizer_config.json", {"src_lang": None, "tgt_lang": None})
    return {"en": "en_XX", "fr": "fr_XX", "zh": "zh_CN"}, "{}"


def m2m_100(folder):
    fairseq_weights(folder, "M2M100", 210)
    pieces = train_pieces(folder / "sentencepiece.bpe.model", model_type="bpe")
    number(folder / "vocab.json", [*FAIRSEQ, "東", *sorted({*pieces} - {"▁the"})][:113])
    write_json(folder / "tokenizer_config.json", {"src_lang": None})
    return {"en": "en", "fr": "fr", "zh": "zh"}, "__{}__"


def nllb(folder, **settings):
    """Its tokenizer.json ends a source with two tokens, of which the second is <unk>."""
    tags = transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
    fairseq_weights(folder, "M2M100", 112 + len(tags))
    pieces = train_pieces(path := folder / "sentencepiece.bpe.model", model_type="bpe")
    content = json.loads(as_tokenizer(path.read_bytes()).to_str()) | {"added_tokens": []}
    content["model"]["vocab"] = {each: place for place, each in enumerate(FAIRSEQ + pieces[3:])}
    tokenizer = Tokenizer.from_str(json.dumps(content))
    tokenizer.add_special_tokens([*FAIRSEQ, *tags, "<mask>"])
    ends = [("</s>", 2), ("<unk>", 3)]
    tokenizer.post_processor = processors.TemplateProcessing("$A </s> <unk>", special_tokens=ends)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings |= {"tokenizer_class": "NllbTokenizer", "src_lang": None}
    write_json(folder / "tokenizer_config.json", settings)
    write_json(folder / "special_tokens_map.json", {"additional_special_tokens": tags})
    return {"en": "eng_Latn", "fr": "fra_Latn", "zh": "zho_Hans"}, "{}"


@pytest.mark.parametrize(
    "make",
    [mbart_50, m2m_100, nllb, partial(nllb, legacy_behaviour=True)],
    ids=["mbart-50", "m2m-100", "nllb", "nllb-legacy"],
)
def test_a_call_chooses_any_pair_of_languages(tmp_path, make):
    codes, spelling = make(folder := tmp_path / "model")
    reference, out = Oracle(folder), export(folder)
    theirs, text = reference.tokenizer, "the ferry left the harbour"
    assert_same_ids(LocalModel(out), theirs)
    with Server(out) as server, server.client() as client:
        (info,) = client.list_models()
        assert {*codes.values()} <= {*info.any_pair_of}
        assert len(info.languages) == len(info.any_pair_of) - 1
        for source, target in ((None, "fr"), ("fr", "zh"), ("zh", "en")):
            theirs.src_lang = codes[source or "en"]
            tag = theirs.convert_tokens_to_ids(spelling.format(codes[target]))
            options = {"num_beams": 2, "max_new_tokens": 9, "forced_bos_token_id": tag}
            tokens = reference.generate(theirs(text).input_ids, **options)
            found = client.translate(text, source=source, target=target, num_beams=2, max_tokens=9)
            assert (found.source, found.target) == (theirs.src_lang, codes[target])
            written = [token for token in tokens[1:] if token > 3]
            expected = LocalModel(out).tokenizer.output.decode(written)
            assert found.text.replace("\ufffd", "").split() == (expected or text).split()
        theirs.tgt_lang, tagged = codes["fr"], f"{spelling.format(codes['fr'])} a ferry left"
        tag, labels = (
            theirs.convert_tokens_to_ids(tagged.split()[0]),
            theirs(text_target="a ferry left").input_ids,
        )
        labels.remove(tag)  # an old NLLB's tokenizer puts it last, and its decoder has it first
        assert client.score(text, target=tagged).token_ids == [tag, *labels]
        for prefix in (tagged, tagged.split()[0]):
            options = {"max_tokens": 2, "logit_bias": {labels[0]: 100}, "target_prefix": prefix}
            assert client.generate(text, **options).text.split() == [*prefix.split()[1:], "a"]
        assert "the tag of its language" in refusal(client.score, text, target=text)[2]
        assert "lacks 'tlh'" in refusal(client.translate, text, source="tlh", target="en")[2]
        assert "source: must be named" in refusal(client.translate, text, target="en")[2]
        assert "target: must be named" in refusal(client.translate, text)[2]


def test_the_playground_chooses_each_side_by_itself(tmp_path, page):
    mbart_50(folder := tmp_path / "model")
    with Server(export(folder), "--http-api") as server:
        page.goto(server.http)
        for name, value in {"task": "translate", "source": "fr_XX", "target": "en_XX"}.items():
            page.select_option(f"[name={name}]", value)
        page.fill("[name=text]", "le port")
        with page.expect_response("**/api/translate") as reply:
            page.click("[name=run]")
        assert [reply.value.json()[side] for side in ("source", "target")] == ["fr_XX", "en_XX"]


def t5_pieces(folder, size, **options):
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    train_pieces(folder / "spiece.model", size=size, **ids, **options)
    write_json(folder / "tokenizer_config.json", {"extra_ids": 0})


def test_mt5_has_byte_fallback_and_no_tokenizer_json(tmp_path):
    folder = weights_only(checkpoints.TINY["mt5"], tmp_path / "model", vocab_size=370)
    t5_pieces(folder, 370, byte_fallback=True)
    assert_same_ids(model := LocalModel(export(folder)), Oracle(folder).tokenizer)
    written = [model.tokenizer.output.token_to_id(f"<0x{byte:02X}>") for byte in "東".encode()]
    assert model.tokenizer.output.decode(written) == "東"


def test_madlad_400_keeps_its_embedding_with_the_decoder(tmp_path):
    folder = weights_only(checkpoints.TINY["t5-v1.1-4"], tmp_path / "model", vocab_size=110)
    t5_pieces(folder, 110, user_defined_symbols=["<2de>", "<2zh_Hant>", "<2translate>"])
    reference, tensors = Oracle(folder), load_file(path := folder / "model.safetensors")
    tensors["decoder.embed_tokens.weight"] = tensors.pop("shared.weight").clone()
    tensors.pop("encoder.embed_tokens.weight", None)
    save_file(tensors, other := tmp_path / "renamed.safetensors")
    other.replace(path)
    model = LocalModel(export(folder))
    assert [(each.target, each.prefix) for each in model.manifest.languages] == [
        ("de", "<2de> "),
        ("zh_Hant", "<2zh_Hant> "),
    ]
    assert_same_ids(model, reference.tokenizer, "<2de> ")
    job = model.add(f"<2de> {LINES[0]}", max_tokens=12)
    assert model.tokens(job) == reference.generate(job.source, max_new_tokens=12)


def test_gemma_3_with_a_vision_tower_and_an_old_config(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("gemma3"), tmp_path / "model")
    tensors = load_file(path := folder / "model.safetensors")
    tensors = {f"language_model.{name}": each.clone() for name, each in tensors.items()}
    save_file(tensors | {"vision_tower.weight": torch.zeros(3)}, path)
    text = checkpoints.LLAMA_SIZES | {
        "sliding_window": 12,
        "sliding_window_pattern": 2,
        "query_pre_attn_scalar": 24,
        "rope_theta": 1e5,
        "rope_local_base_freq": 1e3,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    }
    config = {"model_type": "gemma3", "architectures": ["Gemma3ForConditionalGeneration"]}
    write_json(folder / "config.json", config | {"text_config": text})
    tokens = [*range(5, 60)]
    expected = Oracle(checkpoint("gemma3")).logprobs([], tokens)
    np.testing.assert_allclose(LocalModel(export(folder)).logprobs([], tokens), expected, atol=1e-4)


@pytest.mark.parametrize(
    "scaling",
    [
        {"type": "yarn", "factor": 4.0},
        {"rope_type": "yarn", "factor": 40.0, "mscale": 1.0, "mscale_all_dim": 0.7},
        {"rope_type": "yarn", "factor": 8.0, "beta_fast": 4, "truncate": False},
        {"rope_type": "yarn", "factor": 8.0, "attention_factor": 0.8},
    ],
)
def test_yarn_that_is_added_by_hand_lengthens_the_context(checkpoint, tmp_path, scaling):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "model")
    scaling = scaling | {"original_max_position_embeddings": 64}
    edit_json(folder / "config.json", max_position_embeddings=64, rope_scaling=scaling)
    model, tokens = LocalModel(export(folder)), [*range(5, 205)]
    assert model.manifest.context_length == 64 * scaling["factor"]
    expected = Oracle(folder).logprobs([], tokens)
    np.testing.assert_allclose(model.logprobs([], tokens), expected, atol=1e-4)


def test_phi_3_passes_its_trained_context_only_when_asked(checkpoint, bundle, tmp_path, caplog):
    assert LocalModel(bundle("phi3-longrope")).manifest.context_length == 512
    folder = shutil.copytree(checkpoint("phi3-longrope"), tmp_path / "model")
    with pytest.raises(CheckpointError, match="at most 1024"):
        export(folder, context_length=1025)
    model, prompt = LocalModel(export(folder, context_length=600)), [*range(4, 264)] * 2
    assert "answers within 512 tokens differ" in caplog.text
    for beams in (1, 3):
        expected = Oracle(folder).generate(prompt, num_beams=beams, max_new_tokens=12)
        assert model.generate(prompt, num_beams=beams, max_tokens=12) == expected
