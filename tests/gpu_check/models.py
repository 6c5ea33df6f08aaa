"""Random-weight models at real sizes. Each checkpoint and bundle is made once, and then shared."""

import json
from functools import partial
from itertools import chain, islice, product
from string import ascii_lowercase

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE

from gpu_check.reference import TORCH_TYPES, Reference, tolerance_from
from octavo.export.bundle import write_bundle
from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.model.checkpoint import Checkpoint
from octavo.model.manifest import Probe
from support import checkpoints, tokenizers

LARGE = {
    "t5-base": partial(
        checkpoints.t5,
        vocab_size=32128,
        d_model=768,
        d_kv=64,
        d_ff=3072,
        num_heads=12,
        num_layers=12,
    ),
    "llama-1b": partial(
        checkpoints.llama,
        dtype=torch.bfloat16,
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=64,
        tie_word_embeddings=True,
        max_position_embeddings=4096,
    ),
}
_SHRUNK = {
    "t5-base": {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_heads": 2, "num_layers": 2},
    "llama-1b": {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 16,
    },
}
_FIRST_WORD = len(tokenizers.SPECIAL) + 256
_PROBE_TOKENS, _PROBED_TOKEN, _PROBE_TOLERANCE = 16, 5, 0.1


def folder_of(setup, name, kind):
    """`kind` is "checkpoint", or a bundle's precision."""
    return setup.folder / "models" / name / kind


def words(vocabulary_size):
    """Each is one token, when it follows a space."""
    spellings = chain.from_iterable(product(ascii_lowercase, repeat=n) for n in range(1, 6))
    return [*map("".join, islice(spellings, vocabulary_size - _FIRST_WORD))]


def _full_tokenizer(vocabulary_size):
    """A byte-level BPE, which joins a word a letter at a time."""
    spaced = [f"Ġ{word}" for word in words(vocabulary_size)]
    tokens = [*tokenizers.SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *spaced]
    numbers = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(BPE(numbers, [(word[:-1], word[-1]) for word in spaced]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(tokenizers.SPECIAL)
    return tokenizer


@torch.no_grad()
def _randomize(model):
    """Drawn where the weights are, at scales that make logits deviate by about 1."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.normal_(1, 0.2)
        elif "relative_attention_bias" in name or name == "shared.weight":  # both are T5's
            weight.normal_()
        else:
            weight.normal_(0, (0.2 if name.endswith(".q.weight") else 1.5) / weight.shape[1] ** 0.5)
        weight.copy_(weight.mul(2**14).round().div(2**14).bfloat16())
        weight.copy_(checkpoints.on_int4_grid(weight))  # now exact in every precision
    return model.eval()


def make_checkpoint(setup, name, results):
    folder, shape = folder_of(setup, name, "checkpoint"), dict(LARGE[name].keywords)
    stored = shape.pop("dtype", torch.float32)
    shape |= {"pad_token_id": 0, "eos_token_id": 1}
    if setup.tiny:
        shape |= _SHRUNK[name] | {"vocab_size": 1000}
    with torch.device(setup.torch_device):
        if is_t5 := LARGE[name].func is checkpoints.t5:
            config = transformers.T5Config(decoder_start_token_id=0, **shape)
            model = transformers.T5ForConditionalGeneration(config)
        else:
            model = transformers.LlamaForCausalLM(transformers.LlamaConfig(bos_token_id=2, **shape))
    _randomize(model)
    probes = {precision: _probe(Reference(model, precision)) for precision in TORCH_TYPES}
    model.to(stored).save_pretrained(folder)
    tokenizers.save(_full_tokenizer(shape["vocab_size"]), folder, "$A </s>" if is_t5 else "<s> $A")
    folder.with_name("probes.json").write_text(json.dumps(probes))
    tolerances = {precision: probe["tolerance"] for precision, probe in probes.items()}
    sizes = {"parameters": model.num_parameters(), "probe_tolerances": tolerances}
    results.save("checkpoint", sizes | {"passed": True})


def _probe(reference):
    """From transformers, since export's own measuring would take minutes on the CPU."""
    config = reference.exact.config
    ids = np.random.default_rng(1).integers(3, config.vocab_size, _PROBE_TOKENS + 1).tolist()
    source, prompt = (ids[:-1], [0]) if config.is_encoder_decoder else ([], ids[:1])
    exact, half = (rows[:, _PROBED_TOKEN] for rows in reference.logprobs(source, prompt, ids[1:]))
    return {
        "source": source,
        "tokens": prompt + ids[1:-1],
        "indices": (np.arange(_PROBE_TOKENS) * config.vocab_size + _PROBED_TOKEN).tolist(),
        "values": exact.tolist(),
        # In bf16, transformers itself may be further off than the fixed figure.
        "tolerance": max(_PROBE_TOLERANCE, tolerance_from(np.abs(half - exact))),
    }


def make_bundle(setup, name, precision, results):
    source, folder = (folder_of(setup, name, kind) for kind in ("checkpoint", precision))
    manifest = write_bundle(
        Checkpoint(source), folder, precision, Customization(name), device="cuda"
    )
    probe = Probe(**json.loads(folder.with_name("probes.json").read_text())[precision])
    manifest.model_copy(update={"probe": probe}).write(folder)
    results.save("bundle", {"bytes": sum(manifest.file_sizes.values()), "passed": True})


def tiny_bundles(setup, name, folder):
    """A tiny model's bundle and reference, in each precision that the device has."""
    checkpoints.TINY[name](source := folder / "checkpoint")
    for precision in ["fp16", "bf16"][: 1 + setup.new_gpu().has_bf16]:
        export_checked(Checkpoint(source), folder / precision, precision, Customization(name))
        yield folder / precision, Reference.load(source, precision, "cpu")
