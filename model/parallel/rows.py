"""Splits a table's file into rows, however it was saved."""

import csv
import io
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from octavo.model.errors import TableError

_SEPARATORS = "\t;|,"  # those that sentences least often hold come first
_JSON_LINE = re.compile(r'\s*\{\s*"')
_NUMBER = r"-?[\d.]*"
# What makes a program put quotation marks around a cell: need, a comma too, or being any text.
_QUOTED_CELLS = r'["\n]', r'["\n,]', r'["\n,;]', rf"^(?!{_NUMBER}$)", ".", ""


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TableError(f"{path} is not UTF-8. Save it as that. ({error})") from error
    if 4 * text.count("\0") > len(text):  # as UTF-16 has
        raise TableError(f"{path} is not UTF-8. Save it as that.")
    # A stray carriage return ends no line, as `wc -l` has it.
    return text.replace("\r\n", "\n").replace("\r", " " if "\n" in text else "\n")


def is_json_lines(path: Path, text: str) -> bool:
    return path.suffix.lower() in (".json", ".jsonl", ".ndjson") or bool(_JSON_LINE.match(text))


def json_rows(path: Path, text: str) -> list[Row]:
    """The first is a header, of the first object's keys. An inner object's count as its own."""
    rows: list[Row] = []
    for line, content in enumerate(text.split("\n"), 1):
        if not content.strip():
            continue
        try:
            fields = _flattened(json.loads(content))
        except (ValueError, RecursionError, AttributeError) as error:
            raise TableError(f"{path}: line {line} is not one JSON object: {error}") from error
        rows = rows or [Row(line, [*fields])]
        rows.append(Row(line, [fields.get(key, "") for key in rows[0].cells]))
    return rows


def _flattened(fields: dict[str, Any]) -> dict[str, str]:
    inner = (each for each in fields.values() if isinstance(each, dict))
    every = fields | {key: value for each in inner for key, value in each.items()}
    texts = {key: value.strip() for key, value in every.items() if isinstance(value, str)}
    "".join(texts.values()).encode()  # JSON can spell text that is not Unicode
    return texts


def separated_rows(path: Path, text: str) -> list[Row]:
    """Without those that are blank."""
    csv.field_size_limit(max(len(text), 1))
    try:
        return _split(text, _find_separator(path, text))
    except csv.Error as error:
        raise TableError(f"{path}: {error}") from error


def usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest width above 1, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return (counts.most_common(1) or [(0, 0)])[0]


def _find_separator(path: Path, text: str) -> str:
    """A tab, or else the one that gives the most rows one width."""
    start = text[:200_000]
    lines = [line for line in start.split("\n") if line.strip()]
    if 2 * sum("\t" in line.strip() for line in lines) > len(lines):
        return "\t"  # sentences have none of their own
    counts = {each: usual_width(_split(start, each, strict=False))[1] for each in _SEPARATORS}
    separator = max(_SEPARATORS, key=counts.__getitem__)
    if not counts[separator]:
        raise TableError(
            f"{path} has one column. Give a TSV or CSV file with one for each language."
        )
    return separator


def _split(text: str, separator: str, strict: bool = True) -> list[Row]:
    dialect: dict[str, Any] = {"strict": strict, "skipinitialspace": True}
    if separator == "\t":
        dialect = {} if _is_from_spreadsheet(text) else {"quoting": csv.QUOTE_NONE}
    reader = csv.reader(io.StringIO(text), delimiter=separator, **dialect)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [row for row in rows if any(row.cells)]


def _is_from_spreadsheet(text: str) -> bool:
    """A spreadsheet quotes cells by a rule. In a corpus, a quotation mark is part of a sentence."""
    if '"' not in text:
        return False
    rows = [*csv.reader(io.StringIO(text), delimiter="\t")]
    cells = [cell for row in rows for cell in row]
    widths = {line.count("\t") for line in text.split("\n") if line.strip()}
    if any("\t" in cell or ("\n" in cell and len(widths) == 1) for cell in cells):
        return False

    def saved(is_quoted: re.Pattern[str]) -> str:
        def spelled(cell: str) -> str:
            return '"{}"'.format(cell.replace('"', '""')) if is_quoted.search(cell) else cell

        return "\n".join("\t".join(map(spelled, row)) for row in rows).rstrip("\n")

    # A header may have been typed above the rows.
    first, _, rest = (text := text.rstrip("\n")).partition("\n")
    forms = (saved(re.compile(rule)) for rule in _QUOTED_CELLS)
    may_differ = '"' not in first and rest.count("\n")
    return any(each == text or (may_differ and each.endswith("\n" + rest)) for each in forms)
