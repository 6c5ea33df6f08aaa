"""Tiny random checkpoints, exported by the release's own command."""

import json
from functools import partial

from support import checkpoints
from support.servers import octavo

_SIZES = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
_encoder = partial(checkpoints.encoder, family="Bert", num_hidden_layers=1, **_SIZES)
_llama = partial(checkpoints.llama, num_key_value_heads=1, max_position_embeddings=128, **_SIZES)
_T5_FLAGS = "--languages", "en:de=to de: ", "--languages", "en:fr=to fr: ", "--prefix", "go: "
_T5_FLAGS += "--max-source-tokens", 64
_DEFAULTS = {"max_new_tokens": 6, "repetition_penalty": 1.3, "suppress_tokens": [3]}
_ALL = "fp32", "int8", "fp16"
# How each is made, its precisions, and its flags.
_MODELS = {
    "t5": (partial(checkpoints.t5, d_model=32, num_heads=2, d_ff=32), _ALL, _T5_FLAGS),
    "llama": (_llama, _ALL, ()),
    "unfused": (partial(_llama, head_dim=12, num_hidden_layers=1), ["fp16"], ()),
    "embed": (partial(_encoder, kind="Model"), _ALL, ()),
    "classify": (partial(_encoder, kind="ForSequenceClassification"), ["fp32"], ()),
    "tag": (
        partial(_encoder, kind="ForTokenClassification", labels=["I-X", "B-X", "O"]),
        ["fp32"],
        (),
    ),
    "answer": (partial(_encoder, kind="ForQuestionAnswering"), ["fp32"], ()),
}
NAMES = [f"{model}-{precision}" for model in _MODELS for precision in _MODELS[model][1]]


def export_bundles(scratch):
    (defaults := scratch / "defaults.json").write_text(json.dumps(_DEFAULTS))
    (bundles := scratch / "bundles").mkdir()
    for model, (save, precisions, flags) in _MODELS.items():
        save(scratch / model)
        if model in ("t5", "llama", "unfused"):
            flags = *flags, "--generation-config", defaults
        for precision in precisions:
            name = f"{model}-{precision}"
            how = "-o", bundles / name, "--name", name, "--precision", precision, *flags
            process = octavo("export", scratch / model, *how)
            assert process.returncode == 0, process.stderr
    return bundles
