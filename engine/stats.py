"""What an engine counts. Only its thread writes here, so a step takes no lock."""

from bisect import bisect_left
from dataclasses import dataclass, field
from operator import add
from typing import NamedTuple

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120)
_TOKENS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)


class Histogram:
    def __init__(self, bounds: tuple[float, ...] = SECONDS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float, times: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += times
        self.total += value * times

    def __add__(self, other: "Histogram") -> "Histogram":
        both = Histogram(self.bounds)
        both.counts, both.total = [*map(add, self.counts, other.counts)], self.total + other.total
        return both


class PageCounts(NamedTuple):
    capacity: int
    used: int  # by running jobs
    reusable: int  # kept as a prefix until it is needed
    resident: int  # those two, and free ones that still take memory


@dataclass
class Stats:
    input_tokens: int = 0
    output_tokens: int = 0
    prefix_hit_tokens: int = 0
    preemptions: int = 0
    failed_steps: int = 0
    queue_seconds: Histogram = field(default_factory=Histogram)
    first_token_seconds: Histogram = field(default_factory=Histogram)
    token_gap_seconds: Histogram = field(default_factory=Histogram)
    step_tokens: Histogram = field(default_factory=lambda: Histogram(_TOKENS))

    def __add__(self, other: "Stats") -> "Stats":
        return Stats(*map(add, vars(self).values(), vars(other).values()))
