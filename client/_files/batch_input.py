"""A batch job's input, which is read twice: to count and identify its lines, and to run them."""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import BinaryIO

from octavo.client._files.json_lines import Line, parse, read_lines

_HEAD_LINES = 3


class BatchInput:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        self._file = io.TextIOWrapper(file, "utf-8", errors="surrogateescape")
        self._stamp = self._read_stamp()
        self._check_form([*islice(self.lines(), _HEAD_LINES)])
        self.count, digest = 0, hashlib.sha256()
        for line in self.lines():
            self.count += 1
            digest.update(f"{line.number} {line.text}\n".encode(errors="surrogateescape"))
        self.digest = digest.hexdigest()

    def lines(self) -> Iterator[Line]:
        self._file.seek(0)
        for line in read_lines(self._file):
            self._check_unchanged()
            yield line
        self._check_unchanged()

    def _read_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._read_stamp() != self._stamp:
            raise ValueError(f"{self.name} was changed while the job ran")

    def _check_form(self, head: list[Line]) -> None:
        """Refuses a file of another kind, in which every line would fail or be misread."""
        if not head:
            return
        first = head[0].text
        if first.startswith("\udc8b"):  # the second byte of gzip, whose first counts as a space
            raise ValueError(f"{self.name} is compressed. Pipe it in from `zcat`, and name it -")
        if "\0" in first and (len(head) == 1 or "\0" in head[1].text):
            raise ValueError(f"{self.name} is not UTF-8 text. If it is UTF-16, save it as UTF-8.")
        if len(head) > 1 and (_is_json(head[0]) or all(map(_is_object, head[1:]))) and first != "[":
            return
        if first.startswith("["):
            raise ValueError(
                f"{self.name} is a JSON array. Put each entry on a line, as `jq -c '.[]'` does."
            )
        if first == "{":
            raise ValueError(
                f"{self.name} has objects of several lines. Put each on one, as `jq -c .` does."
            )


@contextmanager
def open_input(file: BinaryIO, name: str) -> Iterator[BatchInput]:
    """What comes from a pipe is kept in a temporary file."""
    with ExitStack() as stack:
        if not file.seekable() or file.tell():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(file, copy)
            copy.flush()
            file = copy
        yield BatchInput(file, name)


def _is_json(line: Line) -> bool:
    try:
        parse(line)
    except ValueError:
        return False
    return True


def _is_object(line: Line) -> bool:
    return line.text.startswith("{") and _is_json(line)
