"""Reads a checkpoint's tokenizer, in any of the forms that it comes in, and its chat template."""

import re
from pathlib import Path
from typing import Any, Literal

from tokenizers import AddedToken, Tokenizer

from octavo.model.checkpoint import IMPORTED, TOOL_TEMPLATE, Checkpoint, optional_json
from octavo.model.errors import CheckpointError
from octavo.model.manifest import LanguageTags
from octavo.model.tokenizers.imported import read_tokenizers
from octavo.model.tokenizers.language_tags import read_language_tags
from octavo.model.tokenizers.old_files import convert, convert_source
from octavo.model.tokenizers.settings import apply_settings, read_settings

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_VOCABULARIES = ("tokenizer.json", "vocab.*", "spiece.model", "sentencepiece.bpe.model")
_LISTS = ("additional_special_tokens", "extra_special_tokens")


class TokenizerFiles:
    def __init__(self, folder: Path, family: str, adapter: Path | None = None) -> None:
        """An adapter may bring a tokenizer of its own, or only its settings."""
        if adapter and any(any(adapter.glob(pattern)) for pattern in _VOCABULARIES):
            folder, adapter = adapter, None
        self._folder = folder
        self._folders = [folder, adapter] if adapter else [folder]  # the last wins
        self.settings = read_settings(self._folders, family)
        self.source_tokenizer: Tokenizer | None = None  # where the source has its own
        self.source_shares_ids = False
        self.has_target_pieces = (folder / "target.spm").is_file()
        self.truncation_side: Literal["left", "right"] = "right"
        self.any_pair: LanguageTags | None = None
        if family == IMPORTED:
            self.tokenizer, self.source_tokenizer = read_tokenizers(Checkpoint(folder))
            return
        path = folder / "tokenizer.json"
        try:
            self._read(path, family)
        except CheckpointError:
            raise
        except Exception as error:  # the library raises nothing narrower
            what = f"{path}, or the settings beside it," if path.is_file() else folder
            raise CheckpointError(f"{what} cannot be read: {error!r}") from error

    def _read(self, path: Path, family: str) -> None:
        folder, settings = self._folder, self.settings
        self.tokenizer = tokenizer = (
            Tokenizer.from_file(str(path)) if path.is_file() else convert(folder, family, settings)
        )
        side = settings.get("truncation_side") or (tokenizer.truncation or {}).get("direction")
        self.truncation_side = "left" if side == "left" else "right"
        # Whatever the last training run left switched on.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        apply_settings(tokenizer, folder, family, settings)
        self._add_tokens()
        self.any_pair = read_language_tags(tokenizer, settings)
        if not path.is_file():
            self.source_tokenizer = convert_source(folder, family, tokenizer)
            self.source_shares_ids = self.source_tokenizer is not None

    @property
    def special_tokens(self) -> dict[str, str]:
        return {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in self.settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    def special_id(self, name: str, *usual: str) -> int | None:
        """Old checkpoints name no token that has its family's usual spelling."""
        spellings = filter(None, [self.special_tokens.get(name), *usual])
        found = map(self.tokenizer.token_to_id, spellings)
        return next((token for token in found if token is not None), None)

    @property
    def language_tags(self) -> list[str]:
        added = self.tokenizer.get_added_tokens_decoder().values()
        return sorted(token.content for token in added if re.fullmatch(">>.+<<", token.content))

    @property
    def chat_template(self) -> str | None:
        """One for tools takes the other's place where there are any, as in transformers."""
        given = self.settings.get("chat_template")
        listed = given if isinstance(given, list) else [{"name": "default", "template": given}]
        named = {entry["name"]: entry["template"] for entry in listed}
        for path in (folder / TOOL_TEMPLATE for folder in self._folders):
            if path.is_file():
                named["tool_use"] = path.read_text(encoding="utf-8")
        usual: str | None = named.get("default")
        for_tools: str | None = named.get("tool_use")
        if not (usual and for_tools):
            return usual
        # Jinja drops a template's last line end, and with trim_blocks, one after a block's tag.
        for_tools, usual = for_tools.removesuffix("\n"), usual.removesuffix("\n")
        return "{% if tools %}\n" + for_tools + "{% else %}\n" + usual + "{% endif %}"

    def _add_tokens(self) -> None:
        """Those that fine-tuning added or changed, and that only the settings know of."""
        tokenizer = self.tokenizer
        listed: dict[int, dict[str, Any]] = {
            number: {"content": content}
            for folder in self._folders
            for content, number in optional_json(folder / "added_tokens.json").items()
        }
        listed |= {
            int(number): token
            for number, token in self.settings.get("added_tokens_decoder", {}).items()
        }
        present = tokenizer.get_added_tokens_decoder()
        for number, token in sorted(listed.items()):
            flags = {name: token[name] for name in _FLAGS if name in token}
            known = present.get(number)
            if not known or any(getattr(known, name) != flags[name] for name in flags):
                tokenizer.add_tokens([AddedToken(token["content"], **flags)])
            if tokenizer.token_to_id(token["content"]) != number:
                raise CheckpointError(
                    f"The tokenizer's files disagree on the id of {token['content']!r}"
                )
        named = [*self.special_tokens.values()]
        for tokens in filter(None, map(self.settings.get, _LISTS)):
            each = tokens.values() if isinstance(tokens, dict) else tokens
            named += [token["content"] if isinstance(token, dict) else token for token in each]
        added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        tokenizer.add_special_tokens([token for token in named if token and token not in added])
