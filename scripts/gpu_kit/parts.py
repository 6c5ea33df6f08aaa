"""Cuts a file into parts, and checks and joins them. A group is the parts of one file."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path

from .errors import KitError

PART_SIZE = 55 * 2**20
CHECKSUMS = "SHA256SUMS"  # as `sha256sum --check` reads it
SOFTWARE = "software"
MODEL = "t5-small"


def split(file: Path, folder: Path, group: str, size: int = PART_SIZE) -> list[Path]:
    parts: list[Path] = []
    with file.open("rb") as source:
        while data := source.read(size):
            parts.append(folder / f"{group}.{len(parts) + 1:02}")
            parts[-1].write_bytes(data)
    return parts


def write_checksums(files: Iterable[Path], folder: Path) -> None:
    (folder / CHECKSUMS).write_text("".join(f"{_digest(file)}  {file.name}\n" for file in files))


class Parts:
    """What the checksums in a folder promise, and how much of it has arrived."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            lines = (folder / CHECKSUMS).read_text().splitlines()
            self._digests = {name: digest for digest, name in map(str.split, lines)}
        except FileNotFoundError:
            raise KitError(f"{CHECKSUMS} is missing from {folder}.") from None
        except ValueError:
            raise KitError(f"{CHECKSUMS} is damaged. Copy it again.") from None

    def digests(self, group: str) -> dict[str, str]:
        """The checksum of each part, by name and in order."""
        return {name: digest for name, digest in self._digests.items() if Path(name).stem == group}

    def missing(self, group: str) -> list[str]:
        return [name for name in self.digests(group) if not (self._folder / name).is_file()]

    def faults(self, group: str) -> dict[str, str]:
        """What is wrong with each bad part."""
        missing = self.missing(group)
        return {
            name: "missing" if name in missing else "damaged, or from another build"
            for name, digest in self.digests(group).items()
            if name in missing or _digest(self._folder / name) != digest
        }

    def verify(self, group: str, optional_group: str = "") -> None:
        """Names every bad part at once, since each trip to the host is slow."""
        if not self.digests(group):
            raise KitError(f"{CHECKSUMS} is damaged: it lists nothing for {group}. Copy it again.")
        if faults := [f"{name} is {fault}." for name, fault in self.faults(group).items()]:
            optional = self.faults(optional_group)
            faults += [f"{name} (optional) is {fault}." for name, fault in optional.items()]
            remedy = (
                f"Copy {'them' if faults[1:] else 'it'} into {self._folder}, and run this again."
            )
            raise KitError("\n".join([*faults, remedy]))

    def join(self, group: str, file: Path) -> None:
        with file.open("wb") as joined:
            for name in self.digests(group):
                with (self._folder / name).open("rb") as part:
                    shutil.copyfileobj(part, joined)


def _digest(file: Path) -> str:
    with file.open("rb") as source:
        return hashlib.file_digest(source, "sha256").hexdigest()
