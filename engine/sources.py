"""What an encoder reads: token ids, or audio. Either has a payload, a length and a digest."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True, eq=False)
class Audio:
    """One window. Its length is the number of tokens that the encoder makes of it."""

    features: NDArray[np.float32] = field(repr=False)  # [frames, bands]
    length: int
    digest: bytes

    @classmethod
    def of(cls, features: NDArray[np.float32], length: int) -> Self:
        return cls(features, length, blake2b(features.data, digest_size=16).digest())

    def __len__(self) -> int:
        return self.length


Source = Sequence[int] | Audio


def content_of(source: Source) -> bytes:
    """Equal for equal sources, and for no others of one model."""
    return source.digest if isinstance(source, Audio) else array("i", source).tobytes()
