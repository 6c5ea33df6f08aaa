"""Reads the file that --glossary names."""

from pathlib import Path

from octavo.cli.errors import CommandError
from octavo.model.errors import quoted
from octavo.model.parallel.headers import Pair
from octavo.model.parallel.tables import read_table


def read_glossary(path: Path, languages: Pair) -> dict[str, str]:
    terms: dict[str, str] = {}
    for line, (term, translation) in read_table(
        path, languages, remedy="Head the two columns source and target."
    ):
        if not (term and translation):
            raise CommandError(f"{path}: line {line} needs both a term and its translation")
        if terms.setdefault(term, translation) != translation:
            raise CommandError(f"{path}: line {line} gives {quoted(term)} a second translation")
    if not terms:
        raise CommandError(f"{path} has no terms")
    return terms
