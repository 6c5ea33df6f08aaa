"""Named API keys, and what each may do. docs/security.md gives the file's format."""

import hashlib
import hmac
import logging
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple, cast

from octavo.engine.jobs import WEIGHTS, Priority
from octavo.server.config import MODEL_NAME
from octavo.server.errors import CallError, StartError

logger = logging.getLogger(__name__)

_SEPARATOR = r"\s*[\s,;:=|]\s*"
_HEADER = re.compile(rf"name{_SEPARATOR}key({_SEPARATOR}[\w -][\w ,;|\t-]*)?", re.IGNORECASE)
_ENTRY = re.compile(
    rf"([\w.@-]{{1,64}}){_SEPARATOR}([A-Za-z0-9._~+/-]{{16,}}=*)"
    rf"(?:{_SEPARATOR}(?ai:({'|'.join(WEIGHTS)})))?"
)
_LIMIT = re.compile(r"[\s,;|](?ai:(models|max[_-]calls))\s*=")
_BETWEEN_CELLS = " \t,;|\xa0"


class Key(NamedTuple):
    name: str
    digest: bytes
    priority: Priority = "high"  # the highest that its calls run at
    models: frozenset[str] | None = None  # that it may use, if not all
    max_calls: int | None = None  # open at once, with those of its name's other keys

    def may_use(self, model: str) -> bool:
        return self.models is None or model in self.models


ANYONE = Key("", b"")


class ApiKeys:
    def __init__(self, content: bytes, path: Path) -> None:
        self.content, self.path = content, path
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise StartError(f"--api-keys-file {path} cannot be read as UTF-8: {error}") from error
        lines = [
            line.partition("#")[0].replace('"', "").strip(_BETWEEN_CELLS)
            for line in text.splitlines()
        ]
        start = next((n for n, line in enumerate(lines, 1) if _HEADER.fullmatch(line)), 0)
        self._keys: dict[bytes, Key] = {}
        self._by_name: dict[str, Key] = {}
        for number, line in enumerate(lines[start:], start + 1):
            if line:
                self._add(line, f"{path}, line {number},")

    @property
    def names(self) -> list[str]:
        return [*self._by_name]

    @property
    def summary(self) -> str:
        counts = Counter(key.name for key in self._keys.values())
        return ", ".join(name if n == 1 else f"{name} ({n} keys)" for name, n in counts.items())

    def warn_of_unserved(self, served: Collection[str]) -> None:
        for key in self._by_name.values():
            if names := ", ".join(sorted((key.models or set()) - {*served})):
                logger.warning("The key %s names a model that is not served: %s", key.name, names)

    def identify(self, authorization: str) -> Key:
        """Compares with every key, by digest, so that its time says nothing of any of them."""
        scheme, _, token = authorization.partition(" ")
        offered = _digest(token.strip())
        matches = [key for key in self._keys.values() if hmac.compare_digest(key.digest, offered)]
        if scheme.lower() != "bearer":
            raise CallError("INVALID_KEY", "Send an API key, as `authorization: Bearer KEY`")
        if not matches:
            raise CallError("INVALID_KEY", "The API key is not one of this server's")
        return matches[0]

    def _add(self, line: str, where: str) -> None:
        """No message quotes the line, which holds a secret."""
        start, *limits = _LIMIT.split(line)
        if not (entry := _ENTRY.fullmatch(start.rstrip(_BETWEEN_CELLS))):
            raise StartError(
                f"{where} must have a one-word name and then a key of 16 or more letters, digits "
                "and -._~+/ signs. A priority of low, normal or high may follow, and then "
                "models=NAME,NAME and max_calls=N. A comment starts with #."
            )
        priority = cast(Priority, (entry[3] or "high").lower())
        key = Key(entry[1], _digest(entry[2]), priority, *_read_limits(limits, where))
        if self._keys.setdefault(key.digest, key)[:3] != key[:3]:
            raise StartError(f"{where} repeats a key under another name or priority")
        # Or a key that was added for a rotation would lift its name's limits.
        if self._by_name.setdefault(key.name, key)[3:] != key[3:]:
            raise StartError(f"{where} must have the same limits as {key.name}'s other keys")


def _read_limits(parts: list[str], where: str) -> tuple[frozenset[str] | None, int | None]:
    """`parts` are names and values, in turn."""
    names = [name.lower().replace("-", "_") for name in parts[::2]]
    given = dict(zip(names, (value.strip(_BETWEEN_CELLS) for value in parts[1::2]), strict=True))
    if len(given) < len(names):
        raise StartError(f"{where} gives a limit twice")
    models = max_calls = None
    if "models" in given:
        models = frozenset(name.strip() for name in given["models"].split(","))
        if not all(map(MODEL_NAME.fullmatch, models)) or models & WEIGHTS.keys():
            raise StartError(
                f"{where} must have names with commas between them after models=. A priority "
                "goes before it, and only max_calls=N may follow."
            )
    if "max_calls" in given:
        if not re.fullmatch(r"[1-9]\d{0,8}", given["max_calls"], re.ASCII):
            raise StartError(f"{where} must have a whole number above 0 after max_calls=")
        max_calls = int(given["max_calls"])
    return models, max_calls


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
