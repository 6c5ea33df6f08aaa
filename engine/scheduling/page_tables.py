"""Gives a group the pages that it starts with: new ones, or those of a prefix that is cached."""

from array import array
from collections.abc import Iterator
from hashlib import blake2b
from itertools import takewhile

from octavo.engine.backend import Limits
from octavo.engine.scheduling.groups import Sequence, SequenceGroup
from octavo.engine.scheduling.pool import PagePool
from octavo.engine.sources import Audio, Source, content_of


def _extend_key(key: bytes, tokens: list[int]) -> bytes:
    return blake2b(key + array("i", tokens).tobytes(), digest_size=16).digest()


def _root_key(owner: bytes, source: Source) -> bytes:
    return blake2b(_extend_key(owner, []) + content_of(source), digest_size=16).digest()


class PageTables:
    def __init__(self, pool: PagePool, limits: Limits, prefix_cache: bool) -> None:
        self.pool = pool
        self._limits, self.has_prefix_cache = limits, prefix_cache

    def count_cached(self, owner: bytes, source: Source, prompt: list[int]) -> tuple[int, int]:
        """The tokens of each that the cache has now. It changes nothing, so any thread may ask."""
        if not self.has_prefix_cache:
            return 0, 0
        root, size = _root_key(owner, source), self._limits.page_size
        pages = sum(1 for _ in takewhile(self.pool.__contains__, self._prefix_keys(root, prompt)))
        return len(source) if root + b"0" in self.pool else 0, pages * size

    def allocate(self, group: SequenceGroup, most_encoded: float, is_alone: bool) -> Source | None:
        """Pages for every token that it has, if there are enough. Returns what must be encoded."""
        pool, pages_for = self.pool, self._limits.pages_for
        is_shared = self.has_prefix_cache or isinstance(group.source, Audio)
        source_keys = self._find_cached(group) if is_shared else []
        to_encode = [] if group.source_pages else group.source
        missing = [pages_for(len(s.tokens)) - len(s.pages) for s in group.sequences]
        # Each of its first beams will need its own copy of the prompt's last page.
        is_unfilled = len(group.sequences[0].tokens) % self._limits.page_size
        spare = group.size.width - len(group.sequences) if is_unfilled else 0
        needed = pages_for(len(to_encode)) + sum(missing) + spare
        if not pool.has_room(needed, is_alone) or len(to_encode) > most_encoded:
            self.release(group)
            return None
        if to_encode:
            group.source_pages = [pool.take() for _ in range(pages_for(len(to_encode)))]
            for key, page in zip(source_keys, group.source_pages, strict=False):
                pool.publish(key, page)
        for sequence, count in zip(group.sequences, missing, strict=True):
            sequence.pages += [pool.take() for _ in range(count)]
        group.pages = [pool.take() for _ in range(spare)]
        return to_encode

    def publish(self, sequence: Sequence, first: int, end: int) -> None:
        """A layer writes all of a step's keys before it reads any, so this step may share them."""
        size = self._limits.page_size
        for index in range(first, end) if self.has_prefix_cache else ():
            sequence.key = _extend_key(
                sequence.key, sequence.tokens[index * size : (index + 1) * size]
            )
            self.pool.publish(sequence.key, sequence.pages[index])

    def publish_answers(
        self, group: SequenceGroup, sequences: list[Sequence], full_pages: list[list[int]]
    ) -> None:
        """For what the group's sequences have grown to since they were prefilled."""
        if not self.has_prefix_cache:
            return
        start, *others = group.sequences
        key, first = start.key, start.cached // self._limits.page_size
        if others:  # which of them each continues is not known
            key, first = _root_key(group.caller.owner, group.source), 0
        for sequence, pages in zip(sequences, full_pages, strict=True):
            self.publish(Sequence(sequence.tokens, pages=pages, key=key), first, len(pages))

    def release(self, group: SequenceGroup) -> None:
        for sequence in group.sequences:
            self.pool.release(sequence.pages)
            sequence.pages, sequence.cached = [], 0
        self.pool.release(group.source_pages + group.pages)
        group.source_pages, group.pages = [], []

    def _find_cached(self, group: SequenceGroup) -> list[bytes]:
        """Attaches the pages that the cache already has, and returns the source's page keys."""
        # Every source token sees the whole source, so it is found whole or not at all.
        # With no prefix cache, a window of audio is still shared by the jobs of its own call.
        owner = group.caller.owner if self.has_prefix_cache else b"%d" % group.caller.number
        root = _root_key(owner, group.source)
        source_keys = [root + b"%d" % i for i in range(self._limits.pages_for(len(group.source)))]
        found = [page for key in source_keys if (page := self.pool.find(key)) is not None]
        if len(found) == len(source_keys):
            group.source_pages = found
        else:
            self.pool.release(found)
        for sequence in group.sequences:
            sequence.key = root
            for key in self._prefix_keys(root, sequence.tokens[: group.first_unscored]):
                if (page := self.pool.find(key)) is None:
                    break
                sequence.pages.append(page)
                sequence.cached, sequence.key = sequence.cached + self._limits.page_size, key
        return source_keys

    def _prefix_keys(self, key: bytes, tokens: list[int]) -> Iterator[bytes]:
        """The last token must run, since its logits are not cached."""
        size = self._limits.page_size
        for end in range(size, len(tokens), size):
            yield (key := _extend_key(key, tokens[end - size : end]))
