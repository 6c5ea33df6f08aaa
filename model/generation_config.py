"""Turns a checkpoint's generation settings, in transformers' terms, into a bundle's defaults."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.manifest import GenerationDefaults
from octavo.model.speech_config import SPEECH_SETTINGS, UNSUPPORTED_FOR_SPEECH

_RENAMED = {
    "decoder_start_token_id": "start_token",
    "forced_bos_token_id": "forced_first_token",
    "forced_eos_token_id": "forced_last_token",
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
}
_KEPT = (
    "max_length",
    "min_length",
    "top_k",
    "top_p",
    "min_p",
    "repetition_penalty",
    "no_repeat_ngram_size",
    "num_beams",
    "length_penalty",
    "early_stopping",
    "renormalize_logits",
)
_CONVERTED = ("eos_token_id", "do_sample", "temperature", "bad_words_ids", "suppress_tokens")
# Settings that would change the answer and that Octavo lacks, each with the value that is off.
_UNSUPPORTED = {
    "begin_suppress_tokens": [],
    "constraints": [],
    "diversity_penalty": 0,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": [],
    "forced_decoder_ids": [],
    "guidance_scale": 1,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "sequence_bias": [],
    "stop_strings": [],
    "token_healing": False,
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}
_FROM_CONFIG = ("decoder_start_token_id", "eos_token_id")  # where generation_config.json lacks them
_SAMPLED_TOKENS = 50  # transformers' top_k, which it does not save
_WITHOUT_EFFECT = ("bos_token_id", "pad_token_id", "use_cache", "transformers_version")
_REMEDY = "Set it to null in a file passed as --generation-config to export without it."


def read_settings(
    checkpoint: Checkpoint, overrides: Mapping[str, Any], hears: bool = False
) -> dict[str, Any]:
    """Those that are not null. It refuses any that a bundle would not follow."""
    unsupported = _UNSUPPORTED
    if hears:
        unsupported = {
            name: off for name, off in unsupported.items() if name not in SPEECH_SETTINGS
        }
        unsupported |= UNSUPPORTED_FOR_SPEECH
    known = {*_RENAMED, *_KEPT, *_CONVERTED, *unsupported, *_WITHOUT_EFFECT}
    known |= {*SPEECH_SETTINGS} if hears else set()
    if unknown := [name for name in overrides if name not in known and not name.startswith("_")]:
        raise CheckpointError(f"--generation-config has unknown settings: {', '.join(unknown)}")
    # Checkpoints older than generation_config.json keep these settings in config.json.
    stored = checkpoint.json("generation_config.json") or checkpoint.config
    tokens = {name: checkpoint.config.get(name) for name in _FROM_CONFIG}
    merged = {**tokens, **stored, **overrides}
    settings = {name: value for name, value in merged.items() if value is not None}
    for name, off in unsupported.items():
        if settings.get(name, off) != off:
            raise CheckpointError(f"The generation setting {name} is not supported. {_REMEDY}")
    return settings


def read_defaults(settings: Mapping[str, Any], turn_end: int | None = None) -> GenerationDefaults:
    """`turn_end` is a chat tokenizer's end token. Fine-tuning often changes it only there."""
    fields = {
        _RENAMED.get(name, name): settings[name] for name in (*_RENAMED, *_KEPT) if name in settings
    }
    if settings.get("do_sample"):
        fields["temperature"] = settings.get("temperature", 1.0)
        fields.setdefault("top_k", _SAMPLED_TOKENS)
        if settings.get("num_beams", 1) != 1:
            raise CheckpointError(f"do_sample is not supported together with num_beams. {_REMEDY}")
    ends = settings.get("eos_token_id", [])
    ends = ends if isinstance(ends, list) else [ends]
    is_stale = turn_end is not None and turn_end not in ends
    fields["end_tokens"] = [*ends, turn_end] if is_stale else ends
    words = settings.get("bad_words_ids", [])
    if any(not isinstance(word, list) or len(word) != 1 for word in words):
        raise CheckpointError(f"bad_words_ids is supported for single tokens only. {_REMEDY}")
    fields["banned_tokens"] = [
        *(token for (token,) in words if token not in fields["end_tokens"]),
        *settings.get("suppress_tokens", []),
    ]
    try:
        return GenerationDefaults(**fields)
    except ValidationError as error:
        fault = error.errors()[0]
        field = str(fault["loc"][0])
        name = {new: old for old, new in _RENAMED.items()}.get(field, field)
        raise CheckpointError(
            f"The generation setting {name} is invalid: {fault['msg']}"
        ) from error
