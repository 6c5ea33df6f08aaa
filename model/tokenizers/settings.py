"""The settings beside a tokenizer, which transformers applies over what tokenizer.json says."""

from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, normalizers, pre_tokenizers

from octavo.model.checkpoint import optional_json, sentence_config
from octavo.model.errors import CheckpointError

Settings = dict[str, Any]

_GENERIC = ("PreTrainedTokenizer", "TokenizersBackend")  # the classes that take the file as it is
_FAMILY_CLASSES = {
    "m2m_100": "M2M100Tokenizer",
    "mbart": "MBartTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
_WORD_PIECE_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_settings(folders: list[Path], family: str) -> Settings:
    """With the `tokenizer_class` that transformers would choose, less any "Fast"."""
    settings: Settings = {}
    for folder in folders:
        settings |= optional_json(folder / "special_tokens_map.json")
        settings |= optional_json(folder / "tokenizer_config.json")
        if (template := folder / "chat_template.jinja").is_file():
            settings["chat_template"] = template.read_text(encoding="utf-8")
    if settings.get("split_special_tokens"):
        raise CheckpointError("tokenizer_config.json: split_special_tokens is not supported")
    named = (
        settings.get("tokenizer_class")
        or optional_json(folders[0] / "config.json").get("tokenizer_class")
        or _FAMILY_CLASSES.get(family, "")
    )
    return settings | {"tokenizer_class": str(named).removesuffix("Fast")}


def apply_settings(tokenizer: Tokenizer, folder: Path, family: str, settings: Settings) -> None:
    if settings["tokenizer_class"] not in _GENERIC:
        _apply_class_settings(tokenizer, family, settings)
    if optional_json(folder / sentence_config(folder)).get("do_lower_case"):
        steps = [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
        tokenizer.normalizer = normalizers.Sequence(steps)


def _apply_class_settings(tokenizer: Tokenizer, family: str, settings: Settings) -> None:
    normalizer, splitter = tokenizer.normalizer, tokenizer.pre_tokenizer
    adds_space = settings.get("add_prefix_space")
    if isinstance(normalizer, normalizers.BertNormalizer):
        for name in _WORD_PIECE_SETTINGS.keys() & settings.keys():
            if settings[name] is not None:
                setattr(normalizer, _WORD_PIECE_SETTINGS[name], bool(settings[name]))
    if isinstance(splitter, pre_tokenizers.ByteLevel) and adds_space is not None:
        splitter.add_prefix_space = bool(adds_space)
    elif _spaces_otherwise(tokenizer, settings["tokenizer_class"], adds_space):
        raise CheckpointError(
            f"tokenizer_config.json: add_prefix_space is {adds_space}, and the tokenizer's files "
            "say otherwise. Save the tokenizer again with transformers, or remove the setting."
        )
    # Llama 2's file puts a space after every special token. Its class has since stopped that.
    is_llama = family == "llama" and settings["tokenizer_class"] == "LlamaTokenizer"
    if is_llama and getattr(tokenizer.model, "byte_fallback", False):
        scheme = "always" if settings.get("legacy") else "first"
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(
            prepend_scheme="never" if adds_space is False else scheme, split=False
        )


def _spaces_otherwise(tokenizer: Tokenizer, kind: str, adds_space: object) -> bool:
    """These classes follow the setting, which we cannot in a splitter of several steps."""
    steps = repr(tokenizer.pre_tokenizer)
    if kind == "XLMRobertaTokenizer":
        return adds_space is False and "prepend_scheme=always" in steps
    is_byte_level = kind in ("GPT2Tokenizer", "Qwen2Tokenizer")
    return is_byte_level and adds_space is True and "add_prefix_space=False" in steps
