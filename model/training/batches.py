"""Token ids of sentence pairs, and batches of them that hold about as many tokens each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence

from octavo.model.training.presets import PAD, START

Indices = NDArray[np.intp]
_TEXTS_AT_ONCE = 10_000


class Batch(NamedTuple):
    source: torch.Tensor  # [pairs, tokens]
    given: torch.Tensor  # the start token, and all of the target but its end token
    wanted: torch.Tensor  # the target: what follows each of those


class Examples:
    """Pairs that are too long for the model are left out, and counted."""

    def __init__(self, pairs: Sequence[tuple[str, str]], tokenizer: Tokenizer, most: int) -> None:
        sources, targets = (_encode([pair[side] for pair in pairs], tokenizer) for side in (0, 1))
        encoded = zip(sources, targets, strict=True)
        self._pairs = [pair for pair in encoded if max(map(len, pair)) <= most]
        self._lengths = np.array([[*map(len, pair)] for pair in self._pairs]).reshape(-1, 2)
        self.too_long = len(pairs) - len(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def batches(self, tokens: int, seed: Sequence[int] = (0,)) -> list[Indices]:
        """Pairs of like length go together, to pad little. Any seed gives as many batches."""
        random = np.random.default_rng(seed)
        longer = self._lengths.max(axis=1)
        order = np.lexsort((random.random(len(self)), longer))
        starts = [0]
        for end, length in enumerate(longer[order].tolist()):
            if (end + 1 - starts[-1]) * length > tokens and end > starts[-1]:
                starts.append(end)
        batches = np.split(order, starts[1:])
        return [batches[index] for index in random.permutation(len(batches))]

    def target_tokens(self, indices: Indices) -> int:
        return int(self._lengths[indices, 1].sum())

    def parts(self, indices: Indices, tokens: int, device: torch.device) -> Iterator[Batch]:
        """A batch, in parts of at most about `tokens`, so that a large one fits in memory."""
        rows = max(1, tokens // int(self._lengths[indices].max()))
        for start in range(0, len(indices), rows):
            pairs = [self._pairs[index] for index in indices[start : start + rows]]
            source, wanted = (
                pad_sequence([torch.from_numpy(ids) for ids in side], True, PAD).long().to(device)
                for side in zip(*pairs, strict=True)
            )
            yield Batch(
                source, torch.nn.functional.pad(wanted[:, :-1], (1, 0), value=START), wanted
            )


def _encode(texts: list[str], tokenizer: Tokenizer) -> Iterator[NDArray[np.int32]]:
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        for encoding in tokenizer.encode_batch_fast(texts[start : start + _TEXTS_AT_ONCE]):
            yield np.array(encoding.ids, np.int32)
