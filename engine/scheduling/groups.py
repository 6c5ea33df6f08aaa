"""The sequences that the scheduler runs."""

import math
from dataclasses import dataclass, field

from octavo.engine.jobs import Caller
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.sources import Source


@dataclass(slots=True, eq=False)
class Sequence:
    tokens: list[int]
    cost: float = 0.0  # of a beam: minus the sum of its tokens' scores
    pages: list[int] = field(default_factory=list)
    cached: int = 0
    key: bytes = b""  # names the source and every token in the full pages among the cached


@dataclass(slots=True, eq=False)
class SequenceGroup:
    """A job's sequences, which share a source, and run and are pre-empted together.

    While it decodes it has `slots` in the batch, and its `sequences` are as they were on joining.
    """

    sequences: list[Sequence]
    source: Source
    size: JobSize
    caller: Caller
    source_pages: list[int] = field(default_factory=list)
    pages: list[int] = field(default_factory=list)  # that it holds, and none of its sequences does
    slots: list[int] = field(default_factory=list)  # one for each beam, best first
    last_token_time: float = math.inf
    counted_input: int = 0  # in its call's progress, which a pre-emption does not set back
    unscored: int = 0  # the prompt's last tokens whose log-probabilities have yet to come
    rereads: bool = False  # see `Job`

    @property
    def first_unscored(self) -> int | None:
        """Its place in the prompt. The token before it must run, even if it is in the cache."""
        return self.size.prompt - self.unscored if self.unscored else None

    @property
    def uncached(self) -> int:
        return sum([len(sequence.tokens) - sequence.cached for sequence in self.sequences])
