"""A backend with no model, for the engine's own tests."""

import pickle
import zlib

import numpy as np

from octavo.engine.backend import Backend, Limits
from octavo.engine.step import Choices, Packed, RowSettings, StepResult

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
        self._as_submitted = pickle.dumps(step)
        self.steps.append(step)

    def collect(self):
        step, fault, self.fault = self.steps[-1], self.fault, None
        if fault:
            raise fault
        assert pickle.dumps(step) == self._as_submitted
        sources, targets, cross_attention = (
            Packed(*[array.tolist() for array in packed[:4]])
            for packed in (step.sources, step.targets, step.cross_attention)
        )
        if not step.selection:  # an encoder-only model's
            tokens = iter(sources.tokens)
            return StepResult(outputs=[[next(tokens) for _ in range(n)] for n in sources.counts])
        assert not {*step.copies[:, 0]} & {*step.copies[:, 1]}
        for source, target, filled in step.copies.tolist():
            self.slots |= {(target, place): self.slots[source, place] for place in range(filled)}
        self._write(sources)
        self._write(targets)
        contexts = self._contexts(targets, causal=True)
        seen = self._contexts(cross_attention, causal=False) or [()] * len(contexts)
        selection, rows = step.selection, []
        assert (np.diff(step.rows) > 0).all()
        for number, (row, settings) in enumerate(zip(step.rows, selection.settings, strict=True)):
            penalized, banned = (
                {*pairs[pairs[:, 0] == number, 1].tolist()}
                for pairs in (selection.penalized, selection.banned)
            )
            is_biased = selection.biased[:, 0] == number
            biases = selection.biased[is_biased, 1].tolist(), selection.biases[is_biased].tolist()
            ranked = self._rank(
                banned, seen[row], contexts[row], settings.tolist(), sorted(penalized), biases
            )
            given = RowSettings(*settings).given
            rows.append([next((each for each in ranked if each[1] == given), ranked[0]), *ranked])
        costs, tokens = np.array(rows).reshape(-1, 1 + VOCABULARY, 2).transpose(2, 0, 1)
        return StepResult(Choices(tokens.astype(np.int32), -costs, -costs))

    def probe(self):
        self.probes += 1

    def _write(self, packed):
        tokens, written = iter(packed.tokens), set()
        for count, length, pages in zip(packed.counts, packed.lengths, packed.tables, strict=True):
            assert {*pages[-(-length // PAGE) :]} <= {pages[0]}
            for position in range(length - count, length):
                slot = pages[position // PAGE], position % PAGE
                assert slot not in written
                written.add(slot)
                self.slots[slot] = next(tokens)

    def _contexts(self, packed, causal):
        return [
            [self.slots.get((pages[position // PAGE], position % PAGE)) for position in range(end)]
            for count, length, pages in zip(
                packed.counts, packed.lengths, packed.tables, strict=True
            )
            for end in (range(length - count + 1, length + 1) if causal else [length] * count)
        ]

    def _rank(self, banned, *seen):
        return sorted(
            (np.inf if token in banned else zlib.crc32(repr((token, seen)).encode()) / 2**32, token)
            for token in range(VOCABULARY)
        )
