"""Reads a checkpoint's tokenizer, in any of the forms that it comes in, and its chat template."""

import re
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, normalizers

from octavo.model.checkpoint import IMPORTED, Checkpoint, optional_json
from octavo.model.errors import CheckpointError
from octavo.model.tokenizers.imported import read_tokenizers
from octavo.model.tokenizers.old_files import convert

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class TokenizerFiles:
    def __init__(self, folder: Path, family: str) -> None:
        self._folder = folder
        self.settings = optional_json(folder / "special_tokens_map.json") | optional_json(
            folder / "tokenizer_config.json"
        )
        self.source_tokenizer: Tokenizer | None = None  # where the source has its own
        if family == IMPORTED:
            self.tokenizer, self.source_tokenizer = read_tokenizers(Checkpoint(folder))
        else:
            self.tokenizer = self._read(family)
            self._add_tokens()

    def _read(self, family: str) -> Tokenizer:
        folder = self._folder
        path = folder / "tokenizer.json"
        try:
            tokenizer = (
                Tokenizer.from_file(str(path))
                if path.is_file()
                else convert(folder, family, self.settings)
            )
        except CheckpointError:
            raise
        except Exception as error:  # the library raises nothing narrower
            raise CheckpointError(
                f"{path if path.is_file() else folder} cannot be read: {error}"
            ) from error
        # Whatever the last training run left switched on.
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if optional_json(folder / "sentence_bert_config.json").get("do_lower_case"):
            steps = [normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])]
            tokenizer.normalizer = normalizers.Sequence(steps)
        return tokenizer

    @property
    def special_tokens(self) -> dict[str, str]:
        return {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in self.settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    @property
    def language_tags(self) -> list[str]:
        added = self.tokenizer.get_added_tokens_decoder().values()
        return sorted(token.content for token in added if re.fullmatch(">>.+<<", token.content))

    @property
    def chat_template(self) -> str | None:
        path = self._folder / "chat_template.jinja"
        if path.is_file():
            return path.read_text(encoding="utf-8")
        template = self.settings.get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        return template

    def _add_tokens(self) -> None:
        """Those that fine-tuning added, which the vocabulary's own files lack."""
        listed: dict[int, dict[str, Any]] = {
            number: {"content": content}
            for content, number in optional_json(self._folder / "added_tokens.json").items()
        }
        listed |= {
            int(number): token
            for number, token in self.settings.get("added_tokens_decoder", {}).items()
        }
        present = self.tokenizer.get_added_tokens_decoder()
        for number, token in sorted(listed.items()):
            if number not in present:
                flags = {name: token[name] for name in _FLAGS if name in token}
                self.tokenizer.add_tokens([AddedToken(token["content"], **flags)])
            if self.tokenizer.token_to_id(token["content"]) != number:
                raise CheckpointError(
                    f"The tokenizer's files disagree on the id of {token['content']!r}"
                )
