"""The cache's pages: who holds them, and which can be found again by their content."""

from collections import OrderedDict


class PagePool:
    """Each page is held, idle (unheld but still findable by its key), free or not yet used.

    Where a page takes memory only once it is used, lower `idle_limit`. Past that many, idle pages
    are evicted before a new one is used. It rises when an evicted key is asked for again.
    Pages past `budget` are used only by a job that runs alone, and cannot do without them.
    """

    def __init__(self, size: int) -> None:
        self.size = self.budget = self.idle_limit = size
        self.withheld = 0  # of the budget, for other pools that share its memory
        self._holders: list[int] = []  # grows as pages are first used
        self._free: list[int] = []
        self._given_back: list[int] = []  # as good as not yet used
        self._idle: OrderedDict[int, None] = OrderedDict()  # least recently used first
        self._page_by_key: dict[bytes, int] = {}
        self._key_by_page: dict[int, bytes] = {}
        self._evictions = 0
        self._evicted: OrderedDict[bytes, tuple[int, int]] = OrderedDict()  # with both counts then

    def __contains__(self, key: bytes) -> bool:
        """Whether `find` would find it. Nothing changes."""
        return key in self._page_by_key

    @property
    def resident(self) -> int:
        """The pages that take memory."""
        return len(self._holders) - len(self._given_back)

    @property
    def held(self) -> int:
        return self.resident - len(self._free) - len(self._idle)

    @property
    def available(self) -> int:
        return max(0, self.budget - self.withheld - self.held)

    @property
    def idle(self) -> int:
        return len(self._idle)

    def has_room(self, pages: int, is_alone: bool) -> bool:
        return pages <= (self.size - self.held if is_alone else self.available)

    def holders(self, page: int) -> int:
        return self._holders[page]

    def take(self) -> int:
        """A page for the caller alone. Used ones come first: the rest cost no memory yet."""
        if self._free:
            page = self._free.pop()
        elif self._idle and (self.resident >= self.budget or self.idle > self.idle_limit):
            page = self._evict()
        elif self._given_back:
            page = self._given_back.pop()
        else:
            page = len(self._holders)
            assert page < self.size
            self._holders.append(0)
        self._holders[page] = 1
        return page

    def release(self, pages: list[int]) -> None:
        # Last first, so that a prefix is evicted from its end.
        for page in reversed(pages):
            assert self._holders[page] > 0, f"page {page} is released twice"
            self._holders[page] -= 1
            if self._holders[page]:
                continue
            if page in self._key_by_page:
                self._idle[page] = None
            else:
                self._free.append(page)

    def give_back(self, count: int) -> list[int]:
        """Up to so many pages that nothing holds, whose memory the caller may then free."""
        pages: list[int] = []
        while len(pages) < count and (self._free or self._idle):
            pages.append(self._free.pop() if self._free else self._evict())
        self._given_back += pages
        return pages

    def publish(self, key: bytes, page: int) -> None:
        """Makes a page findable. It must never be written again."""
        if key not in self._page_by_key:
            self._page_by_key[key] = page
            self._key_by_page[page] = key

    def find(self, key: bytes) -> int | None:
        """The page published under `key`, which the caller then holds."""
        page = self._page_by_key.get(key)
        if page is not None:
            self._idle.pop(page, None)
            self._holders[page] += 1
        elif key in self._evicted:
            limit, evictions = self._evicted.pop(key)
            # Doubled, for the rest of its prefix, which went before it and is not asked for.
            self.idle_limit = max(self.idle_limit, 2 * limit + self._evictions - evictions)
        return page

    def forget(self) -> None:
        """Makes every page unfindable, for when their content can no longer be trusted."""
        self._free.extend(self._idle)
        self._idle.clear()
        self._page_by_key.clear()
        self._key_by_page.clear()

    def _evict(self) -> int:
        page, _ = self._idle.popitem(last=False)
        key = self._key_by_page.pop(page)
        del self._page_by_key[key]
        if self.resident < self.budget:  # once all are used, the limit has nothing to save
            self._evicted[key] = self.idle_limit, self._evictions
            self._evictions += 1
            if len(self._evicted) > self.budget:
                self._evicted.popitem(last=False)
        return page
