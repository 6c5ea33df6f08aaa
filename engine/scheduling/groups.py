"""The sequences that the scheduler runs."""

from dataclasses import dataclass, field

from octavo.engine.jobs import Caller
from octavo.engine.scheduling.forecast import JobSize


@dataclass(slots=True, eq=False)
class Sequence:
    tokens: list[int]
    pages: list[int] = field(default_factory=list)
    cached: int = 0
    key: bytes = b""  # names the source and every token in the full pages among the cached


@dataclass(slots=True, eq=False)
class SequenceGroup:
    """A job's sequences, which share a source, and run and are pre-empted together."""

    sequences: list[Sequence]
    source: list[int]
    size: JobSize
    caller: Caller
    source_pages: list[int] = field(default_factory=list)
    counted_input: int = 0  # in its call's progress, which a pre-emption does not set back

    @property
    def generated(self) -> int:
        return len(self.sequences[0].tokens) - self.size.prompt

    @property
    def uncached(self) -> int:
        return sum([len(sequence.tokens) - sequence.cached for sequence in self.sequences])
