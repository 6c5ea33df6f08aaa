"""A caller's file, of which only the part that is being heard is ever held as samples."""

from itertools import islice

import numpy as np

from octavo.model.errors import InputError
from octavo.model.log_mel import SAMPLE_RATE, Samples
from octavo.server.errors import CallError

NEEDS_EXTRA = "Reading audio needs Octavo's [speech] extra, installed where the model runs"
_BLOCKS_A_TURN = 60  # about seconds, that are checked before other calls' work has its turn


class Recording:
    """One thread uses it at a time."""

    def __init__(self, data: bytes) -> None:
        try:
            from octavo.server.speech import container, decoding
        except ModuleNotFoundError as error:
            raise CallError("UNSUPPORTED_TASK", NEEDS_EXTRA) from error
        self._expected_seconds, self._promised_seconds = container.read_lengths(data)
        self._blocks, self._checking = decoding.decode(data), decoding.decode(data)
        self._samples: Samples = np.empty(0, np.float32)
        self._start = self._checked = self._missing = 0  # in samples
        self._has_read_gap = False
        self.length: int | None = None  # known once it has been read or checked to its end
        self.first_gap: float | None = None  # in seconds

    @property
    def seconds(self) -> float:
        return self._expected_seconds if self.length is None else self.length / SAMPLE_RATE

    @property
    def missing_seconds(self) -> float:
        """In its gaps, and of those that its header promises."""
        return self._missing / SAMPLE_RATE + max(0, self._promised_seconds - self.seconds)

    def check_more(self) -> None:
        """Decodes ahead and keeps nothing, so that damage is refused before the model works."""
        count = 0
        for samples, is_missing in islice(self._checking, _BLOCKS_A_TURN):
            if is_missing and self.first_gap is None:
                self.first_gap = self._checked / SAMPLE_RATE
            self._missing += len(samples) * is_missing
            self._checked, count = self._checked + len(samples), count + 1
        if count < _BLOCKS_A_TURN:
            self.length = self._checked

    def read(self, start: int, count: int) -> Samples:
        """Fewer only at its end. No later read may start earlier."""
        blocks, end = [self._samples], self._start + len(self._samples)
        while end < start + count and (block := next(self._blocks, None)) is not None:
            self._has_read_gap |= block.is_missing
            blocks.append(block.samples)
            end += len(block.samples)
        if not end:
            raise InputError("audio", "has no samples")
        if end < start + count and not self._has_read_gap:  # so a clip needs no second decoding
            self.length = end
        self._samples, self._start = np.concatenate(blocks)[start - self._start :], min(start, end)
        return self._samples[:count]
