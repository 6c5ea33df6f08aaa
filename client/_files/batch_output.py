"""A batch job's output, which is also the record of how far the job has come.

Lines are only ever appended, in order, so a stop can leave nothing worse than half of the last. A
hidden file beside the output says what it is being made from.
"""

import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic_core import from_json, to_json

from octavo.client._files.json_lines import Line

_SUFFIX = ".octavo-batch"
_HEAD_BYTES = 4096
# JSON allows these in a string, but they drive a terminal, or end a line for some readers.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029]")


class Record(NamedTuple):
    """One line of the output."""

    data: bytes
    error: str | None
    has_warnings: bool


class Origin(NamedTuple):
    """All that a job's results depend on."""

    input: str  # its digest
    flags: Mapping[str, Any]
    models: Mapping[str, str]  # digests, by name


@dataclass
class Tally:
    lines: int = 0
    errors: int = 0
    with_warnings: int = 0
    first_error: str | None = None

    def add(self, record: Record) -> None:
        self.lines += 1
        self.errors += record.error is not None
        self.with_warnings += record.has_warnings
        self.first_error = self.first_error or record.error


def as_record(fields: Mapping[str, Any], data: bytes | None = None) -> Record:
    if data is None:
        data = to_json(fields, inf_nan_mode="null") + b"\n"
        if not data.isascii() or b"\x7f" in data:
            data = _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
    error = f"line {fields['line']}: {fields['error']['message']}" if "error" in fields else None
    return Record(data, error, "warnings" in fields)


class Output:
    """A stream, which cannot be resumed."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.tally = file, Tally()

    def resume(self, origin: Origin, lines: Iterator[Line]) -> None:
        """Takes from `lines` those that are written already."""

    def write(self, records: list[Record]) -> None:
        self._file.writelines(record.data for record in records)
        self._file.flush()
        for record in records:
            self.tally.add(record)


class FileOutput(Output):
    def __init__(self, file: BinaryIO, path: Path) -> None:
        super().__init__(file)
        self._path, real = path, path.resolve()
        self._note_path = real.with_name(f".{real.name}{_SUFFIX}")
        self._head: bytes | None = None  # how the output starts, which tells it from another file

    def resume(self, origin: Origin, lines: Iterator[Line]) -> None:
        self._origin = origin
        self._file.seek(0)
        if not (start := self._file.read(_HEAD_BYTES)):
            return
        before, head = self._read_note()
        if not (start.startswith(head) or head.startswith(start)):
            raise self._refusal("is no longer the file that this command wrote")
        if before.input != origin.input:
            raise self._refusal("was made from another input, or the input has changed")
        for name in sorted({*before.flags, *origin.flags}):
            if (old := before.flags.get(name)) != origin.flags.get(name):
                how = f"no {name}" if old is None else f"{name} {old!r}"
                raise self._refusal(f"was made with other flags: it had {how}")
        size, models = self._read_records(lines)
        for name in models:
            if before.models.get(name) != origin.models.get(name):
                raise self._refusal(f"was made by another model than the server's {name} of today")
        if size < os.fstat(self._file.fileno()).st_size:
            self._file.truncate(size)
        if size:
            self._write_note(head)

    def write(self, records: list[Record]) -> None:
        if self._head is None:
            self._write_note(records[0].data[:_HEAD_BYTES])
        super().write(records)

    def _read_records(self, lines: Iterator[Line]) -> tuple[int, set[str]]:
        """The size of the whole lines, and the models that they name."""
        size, models = 0, set()
        self._file.seek(0)
        for data in self._file:
            if not data.endswith(b"\n"):
                # After a power cut, what had not reached the disk may read as zeros.
                if b'{"line":'.startswith(data[:8].rstrip(b"\0")):
                    break
            elif (line := next(lines, None)) and data.startswith(b'{"line":%d,' % line.number):
                try:
                    fields = from_json(data)
                    self.tally.add(as_record(fields, data))
                except (ValueError, LookupError, TypeError):
                    pass
                else:
                    size += len(data)
                    models |= {fields["model"]} if "model" in fields else set()
                    continue
            raise self._refusal(f"has been changed, at its line {self.tally.lines + 1}")
        return size, models

    def _read_note(self) -> tuple[Origin, bytes]:
        try:
            note = json.loads(self._note_path.read_bytes())
            return Origin(**note["origin"]), bytes.fromhex(note["head"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise self._refusal("exists, and is not known as the output of a job") from None

    def _write_note(self, head: bytes) -> None:
        """It is on the disk, whole, before the lines that it speaks of."""
        draft = self._note_path.with_name(f"{self._note_path.name}.new")
        with draft.open("w", encoding="utf-8") as file:
            json.dump({"origin": self._origin._asdict(), "head": head.hex()}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._note_path)
        self._head = head

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"{self._path} {cause}. Name another output, or delete it to start anew.")


@contextmanager
def open_output(path: Path) -> Iterator[Output]:
    if path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))):
        with path.open("ab") as stream:
            yield Output(stream)
        return
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which ends with the process
        except BlockingIOError:
            raise ValueError(f"Another job is writing {path}") from None
        yield FileOutput(file, path)
