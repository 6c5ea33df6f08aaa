"""Tiny random checkpoints that transformers itself saves. Their sizes are odd on purpose."""

import json
from functools import partial

import torch
import transformers

from support import tokenizers

T5_SMALL = "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def edit_json(path, **changes):
    """A value of None removes the setting."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def randomize(model):
    """Default initialization leaves norms at 1 and biases at 0, where mistakes hide."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape, generator=generator)
        if weight.ndim == 1:
            weight.data = 0.2 * noise + (0 if name.endswith("bias") else 1)
        elif "relative_attention_bias" in name:
            weight.data = noise
        else:
            weight.data = (
                noise * weight.shape[1] ** -0.5 * (0.4 if name.endswith(".q.weight") else 1.5)
            )
        # Exact in fp16 and in bf16, so that a CUDA bundle has the very same weights.
        weight.data = ((weight.data * 2**14).round() / 2**14).bfloat16().float()
    return model


def t5(folder, own_head=False, stored=None, **settings):
    sizes = {
        "vocab_size": 262,
        "d_model": 40,
        "d_kv": 16,
        "d_ff": 70,
        "num_heads": 3,
        "num_layers": 2,
    }
    config = transformers.T5Config(decoder_start_token_id=0, **sizes | settings)
    model = transformers.T5ForConditionalGeneration(config)
    if own_head:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    randomize(model).save_pretrained(folder)
    edit_json(folder / "config.json", **stored or {})
    tokenizers.save(tokenizers.byte_level(), folder, "$A </s>")


def llama(folder, family="Llama", stored=None, dtype=torch.float32, shard="1GB", **settings):
    sizes = {
        "vocab_size": 290,
        "hidden_size": 48,
        "intermediate_size": 100,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 1024,
        "eos_token_id": 1,
        "bos_token_id": 2,
        "pad_token_id": 0,
    }
    config = getattr(transformers, f"{family}Config")(**sizes | settings)
    model = getattr(transformers, f"{family}ForCausalLM")(config)
    randomize(model).to(dtype).save_pretrained(folder, max_shard_size=shard)
    edit_json(folder / "config.json", **stored or {})
    tokenizers.save(
        tokenizers.byte_fallback(), folder, "<s> $A", chat_template=tokenizers.CHAT_TEMPLATE
    )


_T5_V1_1 = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "own_head": True}

# Those named "-4" have config.json as transformers 4 wrote it.
GENERATORS = {
    "t5": t5,
    "t5-v1.1": partial(
        t5, **_T5_V1_1, num_decoder_layers=1, relative_attention_max_distance=20, d_kv=12
    ),
    "t5-v1.1-4": partial(
        t5, **_T5_V1_1, stored={"tie_word_embeddings": False, "scale_decoder_outputs": None}
    ),
    "llama": llama,
    "llama-biased": partial(
        llama,
        attention_bias=True,
        mlp_bias=True,
        head_dim=32,
        hidden_act="gelu",
        tie_word_embeddings=True,
    ),
    "llama-sharded-bf16": partial(
        llama, dtype=torch.bfloat16, shard="40KB", num_key_value_heads=1, head_dim=12
    ),
    "llama-linear": partial(
        llama, rope_parameters={"rope_type": "linear", "factor": 4.0, "rope_theta": 1e4}
    ),
    "llama3": partial(llama, rope_parameters=LLAMA3_SCALING | {"rope_theta": 5e5}),
    "llama3-4": partial(
        llama, stored={"rope_parameters": None, "rope_theta": 5e5, "rope_scaling": LLAMA3_SCALING}
    ),
}
OTHER_FAMILIES = []
TINY = {
    **GENERATORS,
    "llama-padded": partial(llama, vocab_size=600, eos_token_id=list(range(1, 290, 12))),
}
