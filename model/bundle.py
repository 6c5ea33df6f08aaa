"""A bundle, as those that run it see it."""

from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octavo.model.bundle_tokenizer import BundleTokenizer
from octavo.model.manifest import Manifest, read_manifest


class Bundle:
    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        self.folder = folder
        self.manifest = manifest or read_manifest(folder)
        self.tokenizer = BundleTokenizer(folder, self.manifest)

    @cached_property
    def allowed_tokens(self) -> NDArray[np.uint8]:
        """1 for each token that may be chosen. A model often has more than its tokenizer."""
        size, defaults = self.manifest.vocabulary_size, self.manifest.generation
        known = np.fromiter(self.tokenizer.output.get_vocab().values(), np.int64)
        allowed = np.zeros(size, np.uint8)
        allowed[known[known < size]] = 1
        allowed[list(defaults.banned_tokens)] = 0
        return allowed
