"""Refuses a flood's calls before they are tokenized, which is half of what a refusal costs."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from octavo.server.errors import CallError

_FLOOD, _FLOOD_SECONDS = 8, 0.2  # so many refusals in about that time. None is repeated for longer.
_ALIKE_SIZE, _ALIKE_TIME = 0.7, 1.1


@dataclass(slots=True)
class _Refusals:
    recent: float = 0.0
    last: float = -math.inf
    # Of the last one that was estimated:
    until: float = -math.inf
    size: int = 0
    allowed: float = 0.0
    retry_at: float = 0.0

    def count(self, now: float) -> None:
        self.recent = 1 + self.recent * math.exp((self.last - now) / _FLOOD_SECONDS)
        self.last = now


class Floods:
    """A call is refused on sight if one of its kind, as small and as patient, has just been."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Refusals] = {}

    def note(self, kind: Hashable, size: int, allowed: float, wait: float, now: float) -> None:
        refusals = self._kinds.setdefault(kind, _Refusals())
        refusals.count(now)
        if refusals.recent >= _FLOOD:
            refusals.size, refusals.allowed, refusals.retry_at = size, allowed, now + wait
            refusals.until = now + min(wait, _FLOOD_SECONDS)

    def check(self, kind: Hashable, size: int, allowed: float, now: float) -> None:
        last = self._kinds.get(kind)
        if (
            last
            and now < last.until
            and size >= _ALIKE_SIZE * last.size
            and allowed <= _ALIKE_TIME * last.allowed
        ):
            last.count(now)
            limit = "its deadline" if allowed < math.inf else "the server's --max-wait"
            message = (
                f"The server is too busy for this call. One like it would have passed {limit}."
            )
            raise CallError("OVERLOADED", message, retry_after=last.retry_at - now)
