"""Reads the two columns of a table that hold a source and its translation."""

import logging
from pathlib import Path

from octavo.model.errors import TableError
from octavo.model.language_codes import language_of
from octavo.model.parallel.headers import Headers, Pair, plain
from octavo.model.parallel.rows import (
    Row,
    is_json_lines,
    json_rows,
    read_text,
    separated_rows,
    usual_width,
)

logger = logging.getLogger(__name__)

_ROWS_ABOVE_HEADER = 50


def read_table(path: Path, languages: Pair, remedy: str, columns: Pair | None = None) -> list[Row]:
    """`columns` has two names, or two numbers from 1. `remedy` says how else to choose them."""
    if not (text := read_text(path)).strip():
        return []
    has_keys = is_json_lines(path, text)
    rows = json_rows(path, text) if has_keys else separated_rows(path, text)
    if not columns and (tagged := _tagged_rows(rows, languages)):
        return tagged
    first, indices = _find_columns(path, rows, languages, columns, remedy)
    if has_keys and not first:
        if not columns:
            raise TableError(f"{path}: no two keys name the source and the target. {remedy}")
        first = 1
    header = rows[first - 1].cells if first else None
    width = usual_width(rows[first:])[0] if header is None else len(header)
    for line, cells in rows[first:]:
        if any(cells[width:]):
            raise TableError(
                f"{path}: line {line} has {len(cells)} cells, and the table has {width} columns. "
                "Take tabs out of the text, and put quotes around text with any other separator."
            )
    return [
        Row(line, [cells[index] if index < len(cells) else "" for index in indices])
        for line, cells in rows[first:]
        if cells != header
    ]


def _tagged_rows(rows: list[Row], languages: Pair) -> list[Row]:
    """Those of these languages, if each row ends in its two codes, as in DeepL's glossaries."""
    codes = [row.cells[2:] for row in rows]
    if not all(
        len(pair) == 2 and all(len(c) <= 7 and language_of(c) for c in pair) for pair in codes
    ):
        return []
    wanted = [*map(language_of, languages)]
    return [
        Row(line, cells[:2]) for line, cells in rows if [*map(language_of, cells[2:])] == wanted
    ]


def _find_columns(
    path: Path, rows: list[Row], languages: Pair, columns: Pair | None, remedy: str
) -> tuple[int, list[int]]:
    """The index of the first row of text, and those of the two columns."""
    numbers = columns and all(map(str.isdecimal, columns)) and [int(n) - 1 for n in columns]
    if numbers and (min(numbers) < 0 or numbers[0] == numbers[1]):
        raise TableError("--columns needs two different columns, counted from 1")
    headers, names = Headers(languages), None if numbers else columns
    top = next((index for index, row in enumerate(rows) if sum(map(bool, row.cells)) > 1), 0)
    for index, (line, cells) in enumerate(rows[:_ROWS_ABOVE_HEADER]):
        if names:
            found = [[i for i, cell in enumerate(cells) if plain(cell) == plain(n)] for n in names]
        else:
            found = headers.find(cells)
            if index == top and not all(found):
                found = headers.find_loosely(cells) or found
        if all(found):
            if not numbers and max(map(len, found)) > 1:
                raise TableError(f"{path}: line {line} names a side twice. {remedy}")
            if index:
                logger.info(
                    "%s: the header is line %d, and what is above it is skipped", path, line
                )
            return index + 1, numbers or [indices[0] for indices in found]
        if index == top and not names and headers.names_languages(cells):
            if numbers or not any(map(language_of, languages)):
                return index + 1, numbers or [0, 1]
            raise TableError(
                f"{path}: line {line} names other languages than {' and '.join(languages)}. "
                + remedy
            )
        if index == top and not columns and any(found) and found[0] != [0] and found[1] != [1]:
            raise TableError(f"{path}: line {line} names only one side. {remedy}")
    if names:
        raise TableError(f"{path} has no header with both {names[0]!r} and {names[1]!r}")
    if not numbers and rows[1:] and all(_is_label(row.cells) for row in rows[1:]):
        raise TableError(f"{path}: its first column has numbers or ids. {remedy}")
    return 0, numbers or [0, 1]


def _is_label(cells: list[str]) -> bool:
    return len(cells) > 2 and " " not in cells[0] and any(map(str.isdecimal, cells[0]))
