"""Reads the tokens by which a speech model is told its language and its task."""

import re
from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

from octavo.model.errors import CheckpointError
from octavo.model.families.config import Config
from octavo.model.language_codes import spoken_language
from octavo.model.manifest import Speech

# The generation settings that are read here, and that no other kind of model has.
SPEECH_SETTINGS = (
    *("begin_suppress_tokens", "forced_decoder_ids", "is_multilingual", "lang_to_id", "language"),
    *("max_initial_timestamp_index", "task"),
)
# Each with the value that is off. docs/speech.md has the rules that stand in their place.
UNSUPPORTED_FOR_SPEECH = {
    "compression_ratio_threshold": None,
    "condition_on_prev_tokens": False,
    "logprob_threshold": None,
    "no_speech_threshold": None,
}
_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_MULTILINGUAL_TOKENS = 51_865  # an English-only model has one fewer, and says so in no other way


def read_speech(
    values: Mapping[str, Any], tokenizer: Tokenizer, mel_bands: int, vocabulary: int
) -> Speech:
    """Ids come from the tokenizer, since the settings of many fine-tuned models lack them."""
    settings = Config(values, "generation_config.json")

    def token(name: str) -> int:
        if (found := tokenizer.token_to_id(f"<|{name}|>")) is None:
            raise CheckpointError(f"The tokenizer lacks <|{name}|>. Name another with --tokenizer.")
        return int(found)

    languages = {}
    if settings.flag("is_multilingual", vocabulary >= _MULTILINGUAL_TOKENS):
        added = tokenizer.get_added_tokens_decoder().values()
        spellings = values.get("lang_to_id") or (each.content for each in added)
        codes = (match[1] for match in map(_LANGUAGE_TOKEN.fullmatch, spellings) if match)
        languages = {code: token(code) for code in codes}
    forced = _forced_tokens(values)
    language = next((code for code in languages if languages[code] in forced), "")
    if languages and (named := settings.text("language", "").strip("<|>")):
        language = spoken_language(languages, named)
        if not language:
            raise CheckpointError(f"generation_config.json: the model has no language {named!r}")
    usual_task = "translate" if token("translate") in forced else "transcribe"
    latest = "max_initial_timestamp_index"
    return Speech(
        mel_bands=mel_bands,
        languages=languages,
        language=language,
        translates=settings.choice("task", {"transcribe": False, "translate": True}, usual_task),
        transcribe_token=token("transcribe"),
        translate_token=token("translate"),
        previous_token=token("startofprev"),
        no_timestamps_token=token("notimestamps"),
        first_bans=tuple(settings.tokens("begin_suppress_tokens")),
        latest_first_timestamp=settings.size(latest, least=0) if latest in settings else None,
    )


def _forced_tokens(values: Mapping[str, Any]) -> set[int | None]:
    """As in transformers, they give way to a language or a task that is named."""
    if values.get("language") or values.get("task"):
        return set()
    try:
        return {token for _, token in values.get("forced_decoder_ids") or ()}
    except (TypeError, ValueError) as error:
        raise CheckpointError(
            "forced_decoder_ids must list pairs of a place and a token"
        ) from error
