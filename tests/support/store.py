"""Folders that are made once, shared between processes, and kept for later runs."""

import hashlib
import shutil
import time

from filelock import FileLock

UNUSED_SECONDS = 14 * 24 * 3600


def files_in(path):
    found = [path] if path.is_file() else sorted(path.rglob("*"))
    return [file for file in found if file.is_file() and "__pycache__" not in file.parts]


def content_digest(*paths):
    digest = hashlib.sha256()
    for path in paths:
        assert path.exists(), f"{path} is gone, so it cannot be part of a key"
        for file in files_in(path):
            digest.update(bytes(file.relative_to(path.parent)))
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def _listing(folder):
    stats = ((file.relative_to(folder), file.stat()) for file in files_in(folder))
    return "".join(f"{name} {stat.st_size} {stat.st_mtime_ns}\n" for name, stat in stats)


class Store:
    """Holds one entry for each name. A seal lists an entry's files as they were when made."""

    def __init__(self, root):
        self._root = root

    def get(self, name, depends_on, make):
        """`make(folder)` runs unless a whole, untouched entry has the same `depends_on`."""
        key = hashlib.sha256(repr(depends_on).encode()).hexdigest()[:16]
        place = self._root / name.replace("/", "--")
        folder, seal = place / key, place / f"{key}.seal"
        with self._lock(place):
            if not (seal.exists() and seal.read_text() == _listing(folder)):
                shutil.rmtree(place, ignore_errors=True)
                folder.mkdir(parents=True)
                make(folder)
                seal.write_text(_listing(folder))
            place.touch()
        return folder

    def remove_unused(self):
        """Clears the names that no test asks for any more."""
        for place in filter(self._is_unused, self._root.glob("*/")):
            with self._lock(place):
                if self._is_unused(place):
                    shutil.rmtree(place)

    def _is_unused(self, place):
        try:
            return place.stat().st_mtime < time.time() - UNUSED_SECONDS
        except FileNotFoundError:  # another run is replacing it
            return False

    def _lock(self, place):
        self._root.mkdir(parents=True, exist_ok=True)
        return FileLock(place.with_name(f"{place.name}.lock"))
