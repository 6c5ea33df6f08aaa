"""Makes a folder appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from octavo.export.errors import MEMORY_REMEDY, ExportError


def refuse_existing(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise ExportError(f"{target} already exists. Remove it, or choose another folder.")


@contextmanager
def staging_for(target: Path) -> Iterator[Path]:
    """An empty folder on the target's disk. It clears what a killed export left there."""
    area = target.with_name(f".{target.name}.partial")
    try:
        area.mkdir(parents=True, exist_ok=True)
        lock = FileLock(area / "lock").acquire(blocking=False)
    except Timeout as error:
        raise ExportError(f"Another export is writing {target}. Wait for it.") from error
    except OSError as error:
        raise ExportError(
            f"{target.parent} cannot be written: {error.strerror}. Make it writable, or choose "
            "another folder."
        ) from error
    with lock:
        try:
            refuse_existing(target)
            shutil.rmtree(area / "work", ignore_errors=True)
            (area / "work").mkdir()
            yield area / "work"
        except OSError as error:
            raise ExportError(f"{target} was not written: {error}") from error
        except MemoryError as error:
            raise ExportError(
                f"{target} was not written: out of memory. {MEMORY_REMEDY}"
            ) from error
        finally:
            # The slow part goes first, with the lock in place.
            shutil.rmtree(area / "work", ignore_errors=True)
            shutil.rmtree(area, ignore_errors=True)


def move_into_place(folder: Path, target: Path) -> None:
    """The content reaches the disk before the name does, so a power cut leaves no empty files."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
    folder.rename(target)
