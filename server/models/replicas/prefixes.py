"""Guesses what a replica in another process has in its prefix cache, from what was sent to it."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import takewhile

from octavo.engine.jobs import Job
from octavo.engine.sources import content_of


class SentPrefixes:
    """A wrong guess costs only time: the replica itself decides what it reuses."""

    def __init__(self, page_size: int, pages: int) -> None:
        self._page_size, self._room = page_size, pages
        self._sent: OrderedDict[int, int] = OrderedDict()  # pages by key, least recently used first

    def count_cached(self, job: Job) -> tuple[int, int]:
        """The tokens of its source, and of its prompt."""
        found = sum(1 for _ in takewhile(self._sent.__contains__, self._keys(job)))
        return (len(job.source), (found - 1) * self._page_size) if found else (0, 0)

    def add(self, job: Job) -> None:
        source, *prompt = self._keys(job)
        # Last first, so that a prefix is forgotten from its end.
        sizes = dict.fromkeys(reversed(prompt), 1) | {
            source: -(-len(job.source) // self._page_size)
        }
        for key, pages in sizes.items():
            self._room += self._sent.pop(key, 0) - pages
            self._sent[key] = pages
        while self._room < 0:
            self._room += self._sent.popitem(last=False)[1]

    def _keys(self, job: Job) -> Iterator[int]:
        """Of the source, and then of each full page before the prompt's last token."""
        yield (key := hash((job.caller.owner, content_of(job.source))))
        for end in range(self._page_size, len(job.prompt), self._page_size):
            yield (key := hash((key, *job.prompt[end - self._page_size : end])))
