"""N-gram speculative decoding: drafts a sequence's next tokens from what followed its last few.

A step checks the whole draft while it reads the weights once, and keeps only the tokens that the
model would have chosen. So the answer never changes.
"""

from collections.abc import Iterable

_LONGEST_MATCH = 3


class NgramDrafter:
    def __init__(self, source: Iterable[int]) -> None:
        # A character a token, so that searching runs at the speed of C.
        self._text = "".join(map(chr, source))
        self.length = 0  # of the sequence, which follows the source

    def extend(self, tokens: list[int]) -> None:
        self._text += "".join(map(chr, tokens))
        self.length += len(tokens)

    def draft(self, most: int) -> list[int]:
        """A longer match earns a longer draft."""
        for length in range(min(_LONGEST_MATCH, self.length), 0, -1):
            if (start := self._text.rfind(self._text[-length:], 0, -1)) >= 0:
                count = min(most, 2 * length - 1)
                following = self._text[start + length : start + length + count]
                # Where that runs into the present, the sequence is in a loop.
                return [*map(ord, (following * count)[:count])]
        return []
