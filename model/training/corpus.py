"""Reads parallel text: a table with a column for each language, or two files of matching lines."""

from collections.abc import Sequence
from pathlib import Path

from octavo.model.errors import TableError, TrainingError
from octavo.model.parallel.headers import Pair
from octavo.model.parallel.rows import Row, read_text
from octavo.model.parallel.tables import read_table
from octavo.model.training.alignment import find_shift, find_unrelated


def read_pairs(files: Sequence[Path], languages: Pair, columns: Pair | None = None) -> list[Pair]:
    """`columns` has a table's two names, or two numbers from 1. Blank rows are skipped."""
    if len(files) > 2:
        raise TrainingError(f"Parallel text is one table or two files, and not {len(files)} files")
    where = " and ".join(map(str, files))
    remedy = "Choose two with --columns."
    try:
        rows = (
            _read_lines(*files) if files[1:] else read_table(files[0], languages, remedy, columns)
        )
    except TableError as error:
        raise TrainingError(str(error)) from error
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


def _read_lines(source: Path, target: Path) -> list[Row]:
    sources, targets = (read_text(path).rstrip().split("\n") for path in (source, target))
    if len(sources) != len(targets):
        raise TrainingError(
            f"The files are misaligned: {source} has {len(sources)} lines, and {target} has "
            f"{len(targets)}. Each line must be the translation of the same line in the other."
        )
    lines = enumerate(zip(sources, targets, strict=True), 1)
    return [Row(line, [text.strip() for text in pair]) for line, pair in lines]
