"""Tiny random checkpoints that transformers itself saves. Their sizes are odd on purpose."""

import copy
import json
from functools import partial

import torch
import transformers
from safetensors.torch import load_file, save_file

from support import tokenizers

T5_SMALL = "google-t5/t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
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
        if not weight.requires_grad:  # a table of sinusoids
            continue
        noise = torch.randn(weight.shape, generator=generator)
        if weight.ndim == 1:
            is_added = name.endswith("bias") or "Gemma" in type(model).__name__  # to a gain of 1
            weight.data = 0.2 * noise + (0 if is_added else 1)
        elif "relative_attention_bias" in name:
            weight.data = noise
        else:
            weight.data = (
                noise * weight.shape[1] ** -0.5 * (0.4 if name.endswith(".q.weight") else 1.5)
            )
        # Exact in fp16 and in bf16, so that a CUDA bundle has the very same weights.
        weight.data = ((weight.data * 2**14).round() / 2**14).bfloat16().float()
    return model


def on_int4_grid(weight):
    """The nearest that a CUDA bundle holds exactly at int4, and in fp16 and bf16 too."""
    if weight.ndim != 2 or weight.shape[1] % 32:
        return weight
    blocks = weight.reshape(-1, 32).float()
    peaks, places = blocks.abs().max(dim=1, keepdim=True)
    fraction, exponent = torch.frexp(peaks.clamp(min=2**-8) / 8)
    scales = torch.ldexp((fraction * 16).round() / 16, exponent)
    scales *= -blocks.gather(1, places).sign()
    levels = (blocks / scales).nan_to_num().round().clamp(-8, 7).scatter(1, places, -8)
    return (levels * scales).reshape(weight.shape).to(weight.dtype)


def exact_in_int4(make, folder, **settings):
    make(folder, **settings)
    tensors = load_file(path := folder / "model.safetensors")
    save_file({name: on_int4_grid(each) for name, each in tensors.items()}, path, {"format": "pt"})


def t5(folder, family="T5", own_head=False, stored=None, **settings):
    sizes = {
        "vocab_size": 262,
        "d_model": 40,
        "d_kv": 16,
        "d_ff": 70,
        "num_heads": 3,
        "num_layers": 2,
    }
    config = getattr(transformers, f"{family}Config")(decoder_start_token_id=0, **sizes | settings)
    model = getattr(transformers, f"{family}ForConditionalGeneration")(config)
    if own_head:
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    randomize(model).save_pretrained(folder)
    edit_json(folder / "config.json", **stored or {})
    tokenizers.save(tokenizers.byte_level(), folder, "$A </s>")


def whisper(folder, is_multilingual=True, **settings):
    """Its window is 2 s. The English one has the old tokenizer files, which lack timestamps."""
    tokenizer = tokenizers.whisper(101 * is_multilingual)
    ids = {name.strip("<|>"): token for name, token in tokenizer.get_vocab().items()}
    special = {f"{name}_token_id": ids["endoftext"] for name in ("pad", "bos", "eos")}
    special |= {"decoder_start_token_id": ids["startoftranscript"], "suppress_tokens": [1, 2, 9]}
    special["suppress_tokens"] += range(ids["startoftranscript"], ids["notimestamps"])[4:]
    special["begin_suppress_tokens"] = [ids["Ġ"], ids["endoftext"]]
    sizes = {"vocab_size": ids["notimestamps"] + 102, "d_model": 48, "num_mel_bins": 80}
    sizes |= {"max_source_positions": 100, "max_target_positions": 40}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 3, f"{side}_ffn_dim": 70}
    config = transformers.WhisperConfig(**sizes | settings, **special)
    model = randomize(transformers.WhisperForConditionalGeneration(config))
    model.model.decoder.layer_norm.weight.data *= 4  # or timestamps always outweigh text
    model.save_pretrained(folder)
    rules = {"is_multilingual": is_multilingual, "max_initial_timestamp_index": 20}
    rules |= {"no_timestamps_token_id": ids["notimestamps"], "max_length": 40}
    if is_multilingual:
        rules["lang_to_id"] = {f"<|{code}|>": ids[code] for code in ("en", "de", "jw")}
        rules["task_to_id"] = {task: ids[task] for task in ("transcribe", "translate")}
        tokenizer.save(str(folder / "tokenizer.json"))
    else:
        tokenizer.model.save(str(folder))
        added = {each.content: n for n, each in tokenizer.get_added_tokens_decoder().items()}
        (folder / "added_tokens.json").write_text(json.dumps(added))
        named = {"tokenizer_class": "WhisperTokenizer", "additional_special_tokens": [*added]}
        (folder / "tokenizer_config.json").write_text(json.dumps(named))
    (folder / "generation_config.json").write_text(json.dumps(special | rules))
    transformers.WhisperFeatureExtractor(config.num_mel_bins, chunk_length=2).save_pretrained(
        folder
    )


LLAMA_SIZES = {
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


def llama(folder, family="Llama", stored=None, dtype=torch.float32, shard="1GB", **settings):
    kind = "Gemma3Text" if family == "Gemma3" else family
    config = getattr(transformers, f"{kind}Config")(**LLAMA_SIZES | copy.deepcopy(settings))
    model = getattr(transformers, f"{family}ForCausalLM")(config)
    randomize(model).to(dtype).save_pretrained(folder, max_shard_size=shard)
    edit_json(folder / "config.json", **stored or {})
    tokenizers.save(
        tokenizers.byte_fallback(), folder, "<s> $A", chat_template=tokenizers.CHAT_TEMPLATE
    )


def gpt2(folder, **settings):
    sizes = {"vocab_size": 262, "n_embd": 48, "n_layer": 2, "n_head": 3, "n_positions": 512}
    config = transformers.GPT2Config(bos_token_id=2, eos_token_id=1, **sizes | settings)
    randomize(transformers.GPT2LMHeadModel(config)).save_pretrained(folder)
    tokenizers.save(tokenizers.byte_level(), folder, "$A")


def bart(folder, family="Bart", kind="ForConditionalGeneration", generation=None, **settings):
    sizes = {"vocab_size": 262, "d_model": 48, "max_position_embeddings": 400}
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "decoder_start_token_id": 1}
    for side, heads, hidden in (("encoder", 2, 70), ("decoder", 3, 50)):
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": heads, f"{side}_ffn_dim": hidden}
    config = getattr(transformers, f"{family}Config")(**sizes | ids | settings)
    model = randomize(getattr(transformers, family + kind)(config))
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias += torch.arange(config.vocab_size) % 5 / 4
    model.save_pretrained(folder)
    if model.can_generate():
        defaults = {"forced_eos_token_id": 1} | (generation or {})
        edit_json(folder / "generation_config.json", **defaults)
    tokenizers.save(tokenizers.byte_level(), folder, "<s> $A </s>", "<s> $A </s> </s> $B </s>")


def encoder(folder, family, kind, labels=("a", "b", "c"), **settings):
    sizes = {"hidden_size": 48, "num_attention_heads": 3, "num_hidden_layers": 2, "vocab_size": 262}
    sizes["hidden_dim" if family == "DistilBert" else "intermediate_size"] = 70
    labels = {"id2label": dict(enumerate(labels))} if "Classification" in kind else {}
    masks = {"mask_token": "<mask>"} if kind == "ForMaskedLM" else {}
    sizes["vocab_size"] += len(masks)
    config = getattr(transformers, f"{family}Config")(
        pad_token_id=3, max_position_embeddings=200, **sizes | labels | settings
    )
    randomize(getattr(transformers, family + kind)(config)).save_pretrained(folder)
    second = ":1" if family == "Bert" else ""
    end = (
        "<s>" if family == "MPNet" else "</s>"
    )  # it takes token 1 for padding, whatever it is told
    templates = f"<s> $A {end}", f"<s> $A {end} $B{second} {end}{second}"
    tokenizers.save(tokenizers.byte_level(), folder, *templates, **masks)


def sentence_model(folder, base, pooling, dense=None, **settings):
    """As sentence-transformers saves one."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    base(folder / "base")
    (folder / "base" / "chat_template.jinja").unlink(missing_ok=True)
    first = modules.Transformer(str(folder / "base"), max_seq_length=120)
    parts = [first, modules.Pooling(width := first.get_embedding_dimension(), pooling)]
    if dense:
        parts += [randomize(modules.Dense(width, dense)), modules.Normalize()]
    model = SentenceTransformer(modules=parts, device="cpu", **settings)
    model.save(str(folder), create_model_card=False)


def bare(family):
    return partial(encoder, family=family, kind="Model")


modernbert = partial(
    encoder,
    family="ModernBert",
    local_attention=10,
    global_attn_every_n_layers=2,
    **dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2),
)
gemma = partial(llama, sliding_window=12, query_pre_attn_scalar=24)
_GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e5},
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e3},
}
GEMMA3 = {"rope_parameters": _GEMMA3_ROPE, "sliding_window_pattern": 2}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 20}
_LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.4, 1.7, 2.0],
    "long_factor": [1.0, 2.0, 3.0, 5.0, 9.0, 30.0],
}
_T5_V1_1 = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "own_head": True}

_QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1}

# Those named "-4" have config.json as transformers 4 wrote it.
GENERATORS = {
    "t5": t5,
    "t5-v1.1": partial(
        t5, **_T5_V1_1, num_decoder_layers=1, relative_attention_max_distance=20, d_kv=12
    ),
    "t5-v1.1-4": partial(
        t5,
        **_T5_V1_1,
        d_kv=12,
        stored={"tie_word_embeddings": False, "scale_decoder_outputs": None},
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
GENERATORS |= {
    "mt5": partial(t5, family="MT5", own_head=True, d_kv=8),
    "bart": partial(bart, generation={"forced_bos_token_id": 2}),
    "mbart": partial(bart, family="MBart", scale_embedding=True, activation_function="relu"),
    "marian": partial(
        bart,
        family="Marian",
        kind="MTModel",
        scale_embedding=True,
        activation_function="swish",
        decoder_start_token_id=0,
        generation={"bad_words_ids": [[0]], "renormalize_logits": True},
    ),
    "gpt2": gpt2,
    "gpt2-untied": partial(gpt2, n_inner=50, scale_attn_weights=False, tie_word_embeddings=False),
    "mistral": partial(llama, family="Mistral", sliding_window=8),
    "qwen2": partial(llama, family="Qwen2", **_QWEN_WINDOW),
    "qwen2-4": partial(
        llama,
        family="Qwen2",
        **_QWEN_WINDOW,
        stored={"layer_types": None, "rope_parameters": None, "rope_theta": 1e6},
    ),
    "qwen3": partial(llama, family="Qwen3", tie_word_embeddings=True),
    "qwen2-yarn": partial(
        llama,
        family="Qwen2",
        stored={"rope_parameters": None, "rope_theta": 1e3, "rope_scaling": _YARN},
    ),
    # Its positions skip padding, which a trained model never writes.
    "m2m-100": partial(bart, family="M2M100", generation={"bad_words_ids": [[0]]}),
    "gemma2": partial(
        gemma, family="Gemma2", attn_logit_softcapping=2.0, final_logit_softcapping=5.0
    ),
    "gemma3": partial(gemma, family="Gemma3", **GEMMA3),
    "phi3": partial(llama, family="Phi3", sliding_window=12),
    "phi3-longrope": partial(
        llama,
        family="Phi3",
        hidden_size=64,
        original_max_position_embeddings=512,
        rope_parameters=_LONGROPE,
    ),
}
ENCODERS = {
    "bert": partial(encoder, family="Bert", kind="ForSequenceClassification"),
    "bert-tag": partial(
        encoder, family="Bert", kind="ForTokenClassification", labels=["O", "B-X", "I-X"]
    ),
    "bert-answer": partial(
        encoder, family="Bert", kind="ForQuestionAnswering", hidden_act="gelu_new"
    ),
    "distilbert": partial(
        encoder,
        family="DistilBert",
        kind="ForSequenceClassification",
        problem_type="multi_label_classification",
    ),
    "roberta": partial(
        encoder,
        family="Roberta",
        kind="ForSequenceClassification",
        type_vocab_size=1,
        labels=["score"],
    ),
    "xlm-roberta": partial(encoder, family="XLMRoberta", kind="ForMaskedLM"),
    "mpnet": partial(encoder, family="MPNet", kind="ForSequenceClassification"),
    "modernbert": partial(modernbert, kind="ForSequenceClassification", classifier_pooling="mean"),
    "modernbert-tag": partial(
        modernbert,
        kind="ForTokenClassification",
        **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True),
    ),
    "bart-nli": partial(
        bart,
        kind="ForSequenceClassification",
        id2label={0: "contradiction", 1: "neutral", 2: "entailment"},
        label2id={"contradiction": 0, "neutral": 1, "entailment": 2},
        max_position_embeddings=200,
    ),
}
MASKED = {
    f"{family.lower()}-masked": partial(encoder, family=family, kind="ForMaskedLM")
    for family in ("Bert", "DistilBert", "MPNet")
} | {
    "modernbert-masked": partial(modernbert, kind="ForMaskedLM"),
    "xlm-roberta": ENCODERS["xlm-roberta"],
}
SENTENCE_MODELS = {
    "sentence-mean": partial(sentence_model, base=bare("Bert"), pooling="mean", dense=20),
    "sentence-cls": partial(sentence_model, base=bare("DistilBert"), pooling="cls"),
    "sentence-max": partial(sentence_model, base=bare("Roberta"), pooling="max"),
    "sentence-last": partial(sentence_model, base=bare("Bert"), pooling="lasttoken"),
    "sentence-sqrt": partial(sentence_model, base=bare("Bert"), pooling="mean_sqrt_len_tokens"),
    "sentence-t5": partial(sentence_model, base=t5, pooling="mean", dense=24, truncate_dim=16),
    "sentence-qwen3": partial(
        sentence_model,
        base=GENERATORS["qwen3"],
        pooling="lasttoken",
        dense=20,
        prompts={"query": "find: ", "passage": "keep: "},
        default_prompt_name="passage",
    ),
}
OTHER_FAMILIES = [
    *(
        "mt5",
        "bart",
        "mbart",
        "marian",
        "m2m-100",
        "gpt2",
        "mistral",
        "qwen2",
        "qwen2-yarn",
        "qwen3",
    ),
    *("gemma2", "gemma3", "phi3", "phi3-longrope", *ENCODERS),
]
WHISPERS = {
    "whisper": whisper,
    # With the bands of large-v3, and as few decoder layers as a distilled or a turbo model.
    "whisper-english": partial(
        whisper, is_multilingual=False, num_mel_bins=128, encoder_layers=3, decoder_layers=1
    ),
}
TINY = {
    **WHISPERS,
    **GENERATORS,
    **ENCODERS,
    **MASKED,
    **SENTENCE_MODELS,
    "t5-int4": partial(exact_in_int4, t5, d_model=64, d_ff=96, num_heads=2),
    "llama-int4": partial(exact_in_int4, llama, hidden_size=96),
    "llama-wide": partial(llama, hidden_size=128, intermediate_size=200, head_dim=32),
    "llama-long": partial(llama, max_position_embeddings=8192),
    "llama-padded": partial(llama, vocab_size=600, eos_token_id=list(range(1, 290, 12))),
}
