"""A backend with no model, for the engine's own tests."""

import zlib

from octavo.engine.backend import Backend, Limits
from octavo.engine.step import Choices, StepResult

PAGE = 4
VOCABULARY = 6


class TokenBackend(Backend):
    """Its cache holds the tokens themselves, and it answers with a hash of all that a row reads.

    So a page that is lost, shared wrongly or overwritten changes the answer. Like a busy device,
    it reads a step as late as it may: when it is collected.
    """

    def __init__(self, pages=100, **limits):
        self.limits = Limits(PAGE, **limits)
        self.reserve(pages)
        self.slots = {}
        self.steps = []
        self.fault = None  # for the next step to raise
        self.probes = 0

    def submit(self, step):
        hash(step)  # which fails if it has a list, a set or a dict anywhere in it
        self.steps.append(step)

    def collect(self):
        step, fault, self.fault = self.steps[-1], self.fault, None
        if fault:
            raise fault
        if not step.selection:  # an encoder-only model's
            tokens = iter(step.sources.tokens)
            return StepResult(
                outputs=[[next(tokens) for _ in range(n)] for n in step.sources.counts]
            )
        assert not {copy.source for copy in step.copies} & {copy.target for copy in step.copies}
        for source, target, filled in step.copies:
            self.slots |= {(target, place): self.slots[source, place] for place in range(filled)}
        self._write(step.sources)
        self._write(step.targets)
        contexts = self._contexts(step.targets, causal=True)
        sources = self._contexts(step.cross_attention, causal=False) or [()] * len(contexts)
        assert len(step.rows) == len(step.selection.settings)
        assert [row for rows in step.row_ranges for row in rows] == [*range(len(step.rows))]
        rows = [self._rank(sources[row], contexts[row]) for row in step.rows]
        tokens = [[token for _, token in row[:1] + row] for row in rows]
        scores = [[-cost for cost, _ in row[:1] + row] for row in rows]
        return StepResult(Choices(tokens, scores, scores))

    def probe(self):
        self.probes += 1

    def _write(self, packed):
        tokens, written = iter(packed.tokens), set()
        for count, length, pages in zip(packed.counts, packed.lengths, packed.tables, strict=True):
            for position in range(length - count, length):
                slot = pages[position // PAGE], position % PAGE
                assert slot not in written
                written.add(slot)
                self.slots[slot] = next(tokens)

    def _contexts(self, packed, causal):
        return [
            [self.slots[pages[position // PAGE], position % PAGE] for position in range(end)]
            for count, length, pages in zip(
                packed.counts, packed.lengths, packed.tables, strict=True
            )
            for end in (range(length - count + 1, length + 1) if causal else [length] * count)
        ]

    def _rank(self, *seen):
        return sorted(
            (zlib.crc32(repr((token, seen)).encode()) / 2**32, token) for token in range(VOCABULARY)
        )
