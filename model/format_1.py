"""How format 1 made its one digest. Released bundles depend on every byte, so never change it."""

import hashlib
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

# The fields of each record as that format had them, in its order. The name was left out.
_MANIFEST = (
    *("format", "family", "device", "precision", "balanced", "wide_layers", "vocabulary_size"),
    *("source_vocabulary_size", "max_source_tokens", "context_length", "cache", "task"),
    *("generation", "prefix", "language_tags", "languages", "attention", "chat_template"),
    *("special_tokens", "file_sizes"),
)
_CACHE = "dtype", "page_size", "layers", "key_page", "value_page"
_TASK = "name", "size", "labels", "scoring"
_GENERATION = (
    *("end_tokens", "start_token", "forced_first_token", "forced_last_token", "banned_tokens"),
    *("max_tokens", "min_tokens", "max_length", "min_length", "temperature", "top_k", "top_p"),
    *("repetition_penalty", "no_repeat_ngram_size", "num_beams", "length_penalty"),
    *("early_stopping", "renormalize_logits"),
)
_DIRECTION = "source", "target", "prefix", "first_token"
_MAP_COUNTS = "layers", "heads"
_NOT_YET_FILLED = {"digest": "", "divergence": None, "probe": None}


def format_1_digest(manifest: Mapping[str, Any], file_digests: Mapping[str, str]) -> str:
    records = {
        "cache": _only(manifest["cache"], _CACHE),
        "task": _only(manifest["task"], _TASK),
        "generation": _only(manifest["generation"], _GENERATION),
        "languages": [_only(each, _DIRECTION) for each in manifest["languages"]],
        "attention": {
            kind: _only(counts, _MAP_COUNTS) for kind, counts in manifest["attention"].items()
        },
    }
    digest = hashlib.sha256(to_json(_only({**manifest, **records}, _MANIFEST) | _NOT_YET_FILLED))
    for name in sorted(file_digests):
        digest.update(bytes.fromhex(file_digests[name].removeprefix("sha256:")))
    return f"sha256:{digest.hexdigest()}"


def _only(record: Mapping[str, Any] | None, fields: tuple[str, ...]) -> Any:
    return record and {field: record[field] for field in fields}
