"""A bundle, as those that run it see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octavo.model.bundle_tokenizer import BundleTokenizer
from octavo.model.digests import file_digest, verify
from octavo.model.errors import BundleChangedError, BundleError
from octavo.model.manifest import ATTENTION_FILE, WEIGHTS_FILE, Manifest, read_manifest
from octavo.model.watched_file import WatchedFile


class Bundle:
    """Making one verifies its files. A manifest that is given is trusted, with its files.

    Once its backend is open, it depends on nothing on disk but the open file of its weights.
    """

    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        self.folder = folder
        self.manifest = manifest or read_manifest(folder)
        self._identities = {name: _identity(folder / name) for name in self.manifest.file_sizes}
        found: dict[str, str] = {}
        with self.loading():
            try:
                self.weights = WatchedFile(folder / WEIGHTS_FILE)
                if not manifest:
                    found = {name: self._digest_of(name) for name in self.manifest.file_sizes}
                    verify(self.manifest, folder, found)
                maps = self.manifest.attention
                self.attention_graph = (folder / ATTENTION_FILE).read_bytes() if maps else b""
            except OSError as error:
                raise BundleError(
                    f"{error.filename or folder} cannot be read: {error.strerror}"
                ) from error
            self.tokenizer = BundleTokenizer(folder, self.manifest, found)

    def check_unchanged(self) -> None:
        """Raises BundleChangedError from when the weights are known to have changed.

        Any thread may call it, and it never waits. A result needs `weights.confirm`, which may.
        """
        self.weights.check()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """For reading files by name. It raises afterwards unless they were the verified ones."""
        try:
            yield
        finally:
            for name, identity in self._identities.items():
                if _identity(self.folder / name) != identity:
                    raise BundleChangedError(
                        f"{self.folder / name} changed while it was being loaded. Start again "
                        "once the bundle is whole."
                    )

    @cached_property
    def allowed_tokens(self) -> NDArray[np.uint8]:
        """1 for each token that may be chosen. A model often has more than its tokenizer."""
        size, defaults = self.manifest.vocabulary_size, self.manifest.generation
        known = np.fromiter(self.tokenizer.output.get_vocab().values(), np.int64)
        allowed = np.zeros(size, np.uint8)
        allowed[known[known < size]] = 1
        if speech := self.manifest.speech:  # older tokenizers have no timestamps
            allowed[speech.first_timestamp :] = 1
        allowed[list(defaults.banned_tokens)] = 0
        return allowed

    def _digest_of(self, name: str) -> str:
        if name == WEIGHTS_FILE:
            return self.weights.digest
        with (self.folder / name).open("rb") as file:
            return file_digest(file)


def _identity(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    # The weights are watched, which tells a write from a chmod or a new link.
    changed = 0 if path.name == WEIGHTS_FILE else status.st_ctime_ns
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed
