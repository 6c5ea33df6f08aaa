"""Which files to translate, in which format, and where each translation goes."""

import os
from pathlib import Path
from typing import NamedTuple

from octavo.client._requests import Format

SUFFIXES: dict[str, Format] = {
    ".txt": "text",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
    ".xhtml": "html",
    ".srt": "srt",
    ".vtt": "vtt",
    ".po": "po",
    ".pot": "po",
    ".json": "json",
}


class Plan(NamedTuple):
    outputs: dict[Path, Path]  # by input
    skipped: list[Path]


def format_of(path: Path) -> Format:
    return SUFFIXES.get(path.suffix.lower(), "text")


def plan_folder(folder: Path, output: Path) -> Plan:
    """Hidden files and folders are passed over, as is the output's own folder."""
    if output.exists() and not output.is_dir():
        raise ValueError(f"{output} is a file. The translation of a folder needs a folder.")
    plan = Plan({}, [])
    for parent, folders, names in os.walk(folder, onerror=_raise):
        inner = (Path(parent, name) for name in sorted(folders) if not name.startswith("."))
        kept = [each for each in inner if not (output.exists() and each.samefile(output))]
        plan.skipped.extend(each for each in kept if each.is_symlink())
        folders[:] = [each.name for each in kept]
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.suffix.lower() in SUFFIXES and path.is_file():
                plan.outputs[path] = output / path.relative_to(folder)
            else:
                plan.skipped.append(path)
    if not plan.outputs:
        raise ValueError(f"{folder} has no file that ends in {', '.join(SUFFIXES)}")
    inputs = {_identity(path) for path in plan.outputs}
    for path in plan.outputs.values():
        if path.exists() and _identity(path) in inputs:
            raise ValueError(f"{path} is an input. Choose another folder for the translation.")
    return plan


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _raise(error: OSError) -> None:
    raise error
