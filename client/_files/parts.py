"""Translates a text a part at a time, and waits for a server that has gone away."""

import hashlib
import json
import re
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import grpc

from octavo.client._client import Client
from octavo.client._files.journal import Journal
from octavo.client._files.patience import GONE, PAUSE_SECONDS, Patience
from octavo.client._requests import Format
from octavo.client._results import Translation

_CHARACTERS_A_CALL = 16_000  # about 130 sentences: a full batch, and seconds of work
_MOST_PARTS = 32  # of a file that each call must send whole, so that its time stays linear
_LINE_END = re.compile(r"\r\n|[\r\n]")
_BLANK_LINE = re.compile(r"\n[^\w\n]*\n")
_NOT_IN_KEY = "timeout", "priority", "model"


class LineWarning(NamedTuple):
    line: int
    kind: str
    message: str


class Part(NamedTuple):
    size: int  # of its source
    text: str
    warnings: list[LineWarning]


class PartTranslator:
    """`fields` are arguments of `Client.translate`. `patience` is in seconds, for each absence."""

    def __init__(
        self, connect: Callable[[], Client], fields: Mapping[str, Any], patience: float
    ) -> None:
        self._connect, self._patience = connect, patience
        self.fields = dict(fields)
        self._client = connect()

    def start(self) -> Translation:
        """Refuses a language or a server that is lacking at once, even for an empty file."""
        first = self._client.translate("", **self.fields)
        self._digest, self._knows_formats = first.digest, bool(first.format)
        return first

    def close(self) -> None:
        self._client.close()

    def translate(self, text: str, format: Format, journal: Journal) -> Iterator[Part]:
        if not self._knows_formats and (
            format != "text" or self.fields["unwrap"] or self.fields["glossary"]
        ):
            raise ValueError("The server is too old for formats, --unwrap and --glossary")
        lines = [0, *(each.end() for each in _LINE_END.finditer(text))]
        settings = {name: value for name, value in self.fields.items() if name not in _NOT_IN_KEY}
        job = hashlib.sha256(
            json.dumps([self._digest, format, settings, text]).encode()
        ).hexdigest()
        for start, end in _parts(text, format, self.fields["unwrap"]):
            if not (known := journal.find(key := f"{job} {start} {end}")):
                if format == "text":
                    shift, translation = start, self._call(text[start:end])
                else:
                    shift, translation = 0, self._call(text, format=format, part=(start, end))
                warnings = [
                    (bisect_right(lines, shift + each.start), each.kind, each.message)
                    for each in translation.warnings
                ]
                journal.keep(key, known := [translation.text, warnings])
            yield Part(end - start, known[0], [LineWarning(*each) for each in known[1]])

    def _call(self, text: str, **fields: Any) -> Translation:
        patience = Patience(self._patience)
        while True:
            try:
                translation = self._client.translate(text, **self.fields, **fields)
                break
            except grpc.RpcError as error:
                if error.code() not in GONE or not patience.lasts():
                    raise
            time.sleep(PAUSE_SECONDS)
            self._client.close()
            self._client = self._connect()
        if translation.digest != self._digest:
            raise ValueError(
                "The server now has another model. Run it again, to use only that one."
            )
        return translation


def _parts(text: str, format: Format, unwraps: bool) -> Iterator[tuple[int, int]]:
    """Plain text is cut between lines or paragraphs. Only the server knows another format's."""
    start = 0
    while start < len(text) or not start:
        if format == "text":
            found = (_BLANK_LINE if unwraps else _LINE_END).search(text, start + _CHARACTERS_A_CALL)
            end = found.end() if found else len(text)
        else:
            end = min(len(text), start + max(_CHARACTERS_A_CALL, -(-len(text) // _MOST_PARTS)))
        yield start, end
        start = end or 1
