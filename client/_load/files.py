"""Reads a load test's inputs from text, JSON, JSON Lines, or the columns of a CSV file."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from octavo.client._files.json_lines import decode, read_lines
from octavo.client._speech import RECORDING_SUFFIXES

Row = tuple[Any, ...]  # a prompt, or the two texts of a pair

_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50


class InputError(ValueError):
    """The load test cannot be made from what it was given."""


def read_rows(path: Path, choices: Sequence[Sequence[str]]) -> list[Row]:
    """`choices` has the sets of columns that would do, best first. Blank rows are skipped."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8. Save it as that. ({error})") from error
    if 4 * text.count("\0") > len(text):
        raise InputError(f"{path} is not UTF-8 text. If it is UTF-16, save it as UTF-8.")
    choices = [[_plain(name) for name in names] for names in choices]
    read = _READERS.get(path.suffix.lower()) or (_read_json if _is_array(text) else _read_text)
    try:
        rows = read(text, choices)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from error
    if not rows:
        raise InputError(f"{path} has no prompts")
    return rows


def read_recordings(path: Path) -> list[Row]:
    """The bytes of one file, or of each in a folder that has the suffix of a recording."""
    if not path.is_dir():
        return [(path.read_bytes(),)]
    files = (each for each in sorted(path.iterdir()) if not each.name.startswith("."))
    if rows := [
        (each.read_bytes(),) for each in files if each.suffix.lower() in RECORDING_SUFFIXES
    ]:
        return [*rows]
    raise InputError(f"{path} has no file that ends in {', '.join(RECORDING_SUFFIXES)}")


def has_columns(path: Path) -> bool:
    return path.suffix.lower() in _READERS


def _read_text(text: str, choices: Sequence[Sequence[str]]) -> list[Row]:
    """Where pairs would do, a tab separates the two texts."""
    sizes, rows = {len(names) for names in choices}, []
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip():
            rows.append(tuple(line.split("\t", max(sizes) - 1)))
            if len(rows[-1]) not in sizes:
                raise InputError(f"line {number} needs two texts, with a tab between them")
    return rows


def _read_json(text: str, choices: Sequence[Sequence[str]]) -> list[Row]:
    """JSON Lines, or one array of what those lines would be."""
    rows = []
    for place, entry in _json_entries(text):
        if not isinstance(entry, dict):
            rows.append((entry,))
            continue
        fields = {_plain(name): value for name, value in entry.items()}
        if not (names := _first_among(choices, list(fields))):
            raise InputError(f"{place} has {_missing(choices, list(entry))}")
        rows.append(tuple(fields[name] for name in names))
    return rows


def _json_entries(text: str) -> Iterator[tuple[str, Any]]:
    try:
        whole = decode(text)
    except ValueError as error:
        if text.lstrip().partition("\n")[0].rstrip() in ("[", "{"):
            raise InputError(f"it {error}") from error
    else:
        if _has_prompts(whole):
            yield from ((f"entry {number}", each) for number, each in enumerate(whole, 1))
        else:
            yield "line 1", whole
        return
    for line in read_lines(io.StringIO(text), most=len(text)):
        try:
            yield f"line {line.number}", decode(line.text)
        except ValueError as error:
            raise InputError(f"line {line.number} {error}") from error


def _is_array(text: str) -> bool:
    try:
        return _has_prompts(decode(text))
    except ValueError:
        return False


def _has_prompts(value: Any) -> bool:
    """Whether it is an array of prompts. One of token ids or of messages is itself a prompt."""
    return isinstance(value, list) and not any(
        isinstance(each, int) or (isinstance(each, dict) and each.keys() >= {"role", "content"})
        for each in value[:1]
    )


def _read_table(text: str, choices: Sequence[Sequence[str]]) -> list[Row]:
    """The separator is the one that shows the columns in the widest header, and fits every row."""
    csv.field_size_limit(max(len(text), 1))
    headers = [
        (sum(map(bool, cells)), separator, number)
        for separator in _SEPARATORS
        for number, cells in enumerate(_top_rows(text, separator))
        if _first_among(choices, cells)
    ]
    if not headers:
        tops = (cells for separator in _SEPARATORS for cells in _top_rows(text, separator)[:5])
        raise InputError(f"its header has {_missing(choices, max(tops, key=len, default=[]))}")
    widest, faults = max(width for width, _, _ in headers), {}
    for width, separator, number in headers:
        if width == widest and separator not in faults:
            try:
                return _read_columns(text, separator, number, choices)
            except InputError as fault:
                faults[separator] = fault
    raise next(iter(faults.values()))


def _read_columns(
    text: str, separator: str, header_row: int, choices: Sequence[Sequence[str]]
) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    header = [_plain(cell) for cell in next(islice(reader, header_row, None))]
    names, rows = _first_among(choices, header), []
    if repeated := [name for name in names if header.count(name) > 1]:
        raise InputError(f"two columns are called {repeated[0]!r}")
    for cells in reader:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"line {reader.line_num} has more cells than the header. "
                f"Put quotes around text that has {separator!r} in it."
            )
        by_name = dict(zip(header, cells, strict=False))
        row = tuple(by_name.get(name, "").strip() for name in names)
        if any(row) and [_plain(cell) for cell in cells] != header:
            rows.append(row)
    return rows


def _top_rows(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return [[_plain(cell) for cell in cells] for cells in islice(reader, _ROWS_ABOVE_HEADER)]


def _first_among(choices: Sequence[Sequence[str]], names: list[str]) -> Sequence[str]:
    return next((wanted for wanted in choices if all(name in names for name in wanted)), ())


def _missing(choices: Sequence[Sequence[str]], found: list[str]) -> str:
    wanted = " or ".join(" with ".join(map(repr, names)) for names in choices)
    return f"no {wanted}. Choose with --column from {[name[:40] for name in found[:20]]}."


def _plain(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


_READERS = {
    ".csv": _read_table,
    ".tsv": _read_table,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".json": _read_json,
}
