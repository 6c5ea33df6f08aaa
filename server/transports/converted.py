"""A request's repeated field, as the service sees it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class Converted(Sequence[T]):
    """Converts an item only when it is read, so that too many are refused before any costs time."""

    def __init__(self, items: Sequence[Any], convert: Callable[[int, Any], T]) -> None:
        self._items, self._convert = items, convert

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return map(self._convert, range(len(self)), self._items)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        if isinstance(found, range):
            return [self[each] for each in found]
        return self._convert(found, self._items[found])
