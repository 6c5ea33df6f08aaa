"""One amount of memory for the caches of several engines, which take it as they need it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from octavo.engine.base import BaseEngine
from octavo.engine.engine import Engine

_DORMANT_SECONDS = 60  # after which an engine's pages are taken before fresh memory is


@dataclass(slots=True)
class _Member:
    engine: Engine
    page_bytes: int
    last_step: float = 0.0
    pages_seen: int = 0  # that were resident after it

    @property
    def held(self) -> int:
        return self.engine.pool.held * self.page_bytes

    @property
    def resident(self) -> int:
        return self.engine.pool.resident * self.page_bytes


class SharedCache:
    """Belongs to the engines' thread. Sizes are in bytes.

    A busy engine may hold what the others do not, and always an equal share. One that is then over
    its limit pre-empts as it would in a smaller pool. Pages that no job holds are taken from the
    engines that ran longest ago.
    """

    def __init__(self) -> None:
        self._members: dict[BaseEngine[Any], _Member] = {}
        self._capacity = 0
        self._is_over = False  # jobs held more than the capacity, when pages were last taken back

    def add(self, engine: Engine, page_bytes: int) -> None:
        self._members[engine] = _Member(engine, page_bytes)
        engine.set_budget(self._capacity // page_bytes)

    def remove(self, engine: BaseEngine[Any]) -> None:
        self._members.pop(engine, None)

    def resize(self, capacity: int) -> None:
        self._capacity = capacity
        for member in self._members.values():
            member.engine.set_budget(capacity // member.page_bytes)
        self._reclaim(0, 0.0)

    def divide(self, busy: Collection[BaseEngine[Any]]) -> Collection[BaseEngine[Any]]:
        """Sets their limits for the next step, and returns those that may take it."""
        held = {each: self._members[each].held for each in busy if each in self._members}
        total = sum(held.values())
        for engine, own in held.items():
            member = self._members[engine]
            others = min(total - own, self._capacity - self._capacity // len(held))
            member.engine.pool.withheld = others // member.page_bytes
        if total <= self._capacity:
            return busy
        # A job that runs alone has no limit, so only one engine goes past its share meanwhile.
        largest = max(held, key=held.__getitem__)
        share = self._capacity // len(held) if total - held[largest] < self._capacity else -1
        return [each for each in busy if each is largest or held.get(each, -1) <= share]

    def note_step(self, engine: BaseEngine[Any], now: float) -> None:
        if member := self._members.get(engine):
            member.last_step = now
            grown = member.engine.pool.resident - member.pages_seen
            member.pages_seen += grown
            if grown > 0 or self._is_over:
                self._reclaim(grown * member.page_bytes, now - _DORMANT_SECONDS)

    def _reclaim(self, grown: int, dormant_before: float) -> None:
        excess = sum(member.resident for member in self._members.values()) - self._capacity
        for member in sorted(self._members.values(), key=lambda member: member.last_step):
            wanted = max(excess, grown if member.last_step < dormant_before else 0)
            if wanted <= 0:
                break
            pages = member.engine.pool.give_back(-(-wanted // member.page_bytes))
            member.engine.backend.discard(pages)
            member.pages_seen -= len(pages)
            freed = len(pages) * member.page_bytes
            excess, grown = excess - freed, grown - freed
        self._is_over = excess > 0
