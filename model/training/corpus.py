"""Reads parallel text: a table with a column for each language, or two files of matching lines."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from iso639 import Lang, is_language

from octavo.model.errors import TrainingError
from octavo.model.training.alignment import find_shift, find_unrelated

logger = logging.getLogger(__name__)

Pair = tuple[str, str]

_SEPARATORS = "\t;|,"  # those that sentences least often hold come first
_ROWS_ABOVE_HEADER = 50


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_pairs(files: Sequence[Path], languages: Pair, columns: Pair | None = None) -> list[Pair]:
    """`columns` has a table's two names, or two numbers from 1. Blank rows are skipped."""
    if len(files) > 2:
        raise TrainingError(f"Parallel text is one table or two files, and not {len(files)} files")
    where = " and ".join(map(str, files))
    try:
        rows = _read_lines(*files) if files[1:] else _read_table(files[0], languages, columns)
    except csv.Error as error:
        raise TrainingError(f"{where}: {error}") from error
    rows = [row for row in rows if any(row.cells)]
    for line, (source, target) in rows:
        if not (source and target):
            raise TrainingError(
                f"{where}: line {line} has no {'target' if source else 'source'} text beside "
                f"{(source or target)[:60]!r}. Complete the pair, or remove it."
            )
    if not rows:
        raise TrainingError(f"{where}: there is no text")
    pairs = [(source, target) for _, (source, target) in rows]
    if shift := find_shift(pairs):
        index, offset = shift
        raise TrainingError(
            f"{where}: the texts are misaligned. From about line {rows[index].line}, the length of "
            f"a source matches that of the target {abs(offset)} "
            f"{'below' if offset > 0 else 'above'} it. Look there for a lost or an extra line."
        )
    if files[1:] and (unrelated := find_unrelated(pairs)) is not None:
        raise TrainingError(
            f"{where}: the files look misaligned. From about line {rows[unrelated].line}, long "
            "lines do not go with long lines. If they are right, give them as one table."
        )
    return pairs


def _read_text(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise TrainingError(f"{path} is not UTF-8. Save it as that. ({error})") from error
    # A stray carriage return ends no line, as `wc -l` has it.
    return text.replace("\r\n", "\n").replace("\r", " " if "\n" in text else "\n")


def _read_lines(source: Path, target: Path) -> list[_Row]:
    sources, targets = (_read_text(path).rstrip().split("\n") for path in (source, target))
    if len(sources) != len(targets):
        raise TrainingError(
            f"The files are misaligned: {source} has {len(sources)} lines, and {target} has "
            f"{len(targets)}. Each line must be the translation of the same line in the other."
        )
    lines = enumerate(zip(sources, targets, strict=True), 1)
    return [_Row(line, [text.strip() for text in pair]) for line, pair in lines]


def _read_table(path: Path, languages: Pair, columns: Pair | None) -> list[_Row]:
    if not (text := _read_text(path)).strip():
        return []
    csv.field_size_limit(max(len(text), 1))
    rows = _split_rows(text, _find_separator(path, text))
    first, indices = _find_columns(path, rows, languages, columns)
    header = rows[first - 1].cells if first else None
    width = _usual_width(rows[first:])[0] if header is None else len(header)
    for line, cells in rows[first:]:
        if any(cells[width:]):
            raise TrainingError(
                f"{path}: line {line} has {len(cells)} cells, and the table has {width} columns. "
                "Take tabs out of the text, and put quotes around text with any other separator."
            )
    return [
        _Row(line, [cells[index] if index < len(cells) else "" for index in indices])
        for line, cells in rows[first:]
        if cells != header
    ]


def _find_separator(path: Path, text: str) -> str:
    """A tab, or else the one that gives the most rows one width."""
    start = text[:200_000]
    widths = {each: _usual_width(_split_rows(start, each, strict=False)) for each in _SEPARATORS}
    if 2 * sum("\t" in line.strip() for line in start.split("\n")) > len(start.strip().split("\n")):
        return "\t"  # sentences have none of their own
    separator = max(_SEPARATORS, key=lambda each: widths[each][1])
    if not widths[separator][1]:
        raise TrainingError(
            f"{path} has one column. Give a TSV or CSV file, or a file for each language."
        )
    return separator


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """The commonest width above 1, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return (counts.most_common(1) or [(0, 0)])[0]


def _split_rows(text: str, separator: str, strict: bool = True) -> list[_Row]:
    def split(**dialect: Any) -> list[_Row]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, **dialect)
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        return [row for row in rows if any(row.cells)]

    if separator != "\t":
        return split(strict=strict, skipinitialspace=True)
    # A spreadsheet quotes its cells. In a corpus, a quotation mark is part of the sentence.
    try:
        rows = split(strict=True)
        if not any("\t" in cell for row in rows for cell in row.cells):
            return rows
    except csv.Error:
        pass
    return split(quoting=csv.QUOTE_NONE)


def _find_columns(
    path: Path, rows: list[_Row], languages: Pair, columns: Pair | None
) -> tuple[int, list[int]]:
    """The index of the first row of text, and those of the two columns."""
    numbers = columns and all(map(str.isdecimal, columns)) and [int(n) - 1 for n in columns]
    if numbers and (min(numbers) < 0 or numbers[0] == numbers[1]):
        raise TrainingError("--columns needs two different columns, counted from 1")
    wanted = [
        {"source", "src", *_names_of(languages[0])},
        {"target", "tgt", "trg", *_names_of(languages[1])},
    ]
    if columns and not numbers:
        wanted = [{_plain(name)} for name in columns]
    for index, (line, cells) in enumerate(rows[:_ROWS_ABOVE_HEADER]):
        spelled = [{_plain(cell), _without_region(cell)} for cell in cells]
        found = [[i for i, cell in enumerate(spelled) if cell & names] for names in wanted]
        if all(found) and found[0] == found[1]:  # two regions of one language
            found = [
                [i for i, cell in enumerate(cells) if _plain(cell) == _plain(code)]
                for code in languages
            ]
        if (
            index == 0
            and not columns
            and sum(map(bool, found)) == 1
            and found[0] != [0]
            and found[1] != [1]
        ):
            raise TrainingError(f"{path}: line {line} names only one side. Choose with --columns.")
        if all(found) and not numbers and max(map(len, found)) > 1:
            raise TrainingError(f"{path}: line {line} names a side twice. Choose with --columns.")
        if all(found):
            if index:
                logger.info(
                    "%s: the header is line %d, and what is above it is skipped", path, line
                )
            return index + 1, numbers or [indices[0] for indices in found]
    if columns and not numbers:
        raise TrainingError(f"{path} has no header with both {columns[0]!r} and {columns[1]!r}")
    if not numbers and rows[1:] and all(_is_label(row.cells) for row in rows[1:]):
        raise TrainingError(
            f"{path}: its first column has numbers or ids. Choose two with --columns."
        )
    return 0, numbers or [0, 1]


def _is_label(cells: list[str]) -> bool:
    return len(cells) > 2 and " " not in cells[0] and any(map(str.isdecimal, cells[0]))


def _without_region(cell: str) -> str:
    tag = re.fullmatch(r"([a-z]{2,3})[-_][a-z]{2,4}", cell.casefold())
    return tag[1] if tag else _plain(cell)


def _names_of(code: str) -> set[str]:
    """What a header may call a language: zh-Hans may also be zh, zho, chi or Chinese."""
    names, language = [code], _plain(code).partition("-")[0]
    if is_language(language):
        known = Lang(language)
        names += filter(None, [known.name, known.pt1, known.pt2b, known.pt3])
        names += [each.pt3 for each in known.individuals()]  # such as cmn, for zh
    return set(map(_plain, names))


def _plain(name: str) -> str:
    return name.casefold().replace("_", "-").replace(" ", "-")
