"""Named API keys. docs/security.md gives the file's format."""

import hashlib
import hmac
import re
from pathlib import Path
from typing import NamedTuple, cast

from octavo.engine.jobs import WEIGHTS, Priority
from octavo.server.errors import CallError, StartError

_SEPARATOR = r"\s*[\s,;:=|]\s*"
_HEADER = re.compile(rf"name{_SEPARATOR}key({_SEPARATOR}[\w -]+)?", re.IGNORECASE)
_ENTRY = re.compile(
    rf"([\w.@-]{{1,64}}){_SEPARATOR}([A-Za-z0-9._~+/-]{{16,}}=*)"
    rf"(?:{_SEPARATOR}(?ai:({'|'.join(WEIGHTS)})))?"
)


class Key(NamedTuple):
    name: str
    digest: bytes
    priority: Priority = "high"  # the highest that its calls run at


ANYONE = Key("", b"")


class ApiKeys:
    def __init__(self, path: Path) -> None:
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise StartError(f"--api-keys-file {path} cannot be read as UTF-8: {error}") from error
        lines = [
            line.partition("#")[0].replace('"', "").strip(" \t,;|\xa0")
            for line in text.splitlines()
        ]
        start = next((n for n, line in enumerate(lines, 1) if _HEADER.fullmatch(line)), 0)
        self._keys: dict[bytes, Key] = {}
        for number, line in enumerate(lines[start:], start + 1):
            if line:
                self._add(line, f"{path}, line {number},")
        if not self._keys:
            raise StartError(f"{path} has no keys, so nobody could call. Add a line: NAME KEY")

    @property
    def names(self) -> list[str]:
        return [key.name for key in self._keys.values()]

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
        if not (entry := _ENTRY.fullmatch(line)):
            raise StartError(
                f"{where} must have a one-word name and then a key of 16 or more letters, digits "
                "and -._~+/ signs. A priority of low, normal or high may follow. "
                "A comment starts with #."
            )
        key = Key(entry[1], _digest(entry[2]), cast(Priority, (entry[3] or "high").lower()))
        if self._keys.setdefault(key.digest, key) != key:
            raise StartError(f"{where} repeats a key under another name or priority")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
