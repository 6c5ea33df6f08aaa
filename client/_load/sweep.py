"""Searches for the highest rate of Poisson arrivals at which the targets are met."""

import math
from collections.abc import AsyncIterator

from octavo.client._load.driver import Driver, Load, Outcome
from octavo.client._load.summary import Summary, Targets, summarize

_MOST_TRIALS = 14
_CLOSE_ENOUGH = 1.1  # the ratio of the lowest rate that fails to the highest that passes
_LONE_CALLS = 5
_FEWEST_CALLS = 10  # in a trial: fewer would show nothing


async def sweep(driver: Driver, seconds: float, targets: Targets) -> AsyncIterator[Summary]:
    """Yields a run of lone calls, and then each trial: it doubles the rate, and then bisects."""
    alone = Load(concurrency=1, calls=_LONE_CALLS)
    first = summarize(alone, await driver.run(alone), targets)
    yield first
    if first.server_lost or not first.good_calls:  # no load can be lighter
        return
    least = _FEWEST_CALLS / seconds
    rate, passes, fails = max(first.calls_per_second / 2, least), 0.0, math.inf
    for _ in range(_MOST_TRIALS):
        summary = await _trial(driver, Load(rate=rate, seconds=seconds), targets)
        yield summary
        passes, fails = (rate, fails) if summary.met_targets else (passes, rate)
        if summary.server_lost or fails <= max(passes * _CLOSE_ENOUGH, least):
            return
        if fails == math.inf:
            rate *= 2
        else:
            rate = math.sqrt(passes * fails) if passes else max(rate / 2, least)


def best_of(summaries: list[Summary]) -> Summary | None:
    passed = (summary for summary in summaries if summary.rate and summary.met_targets)
    return max(passed, key=lambda summary: summary.rate or 0, default=None)


async def _trial(driver: Driver, load: Load, targets: Targets) -> Summary:
    """Sends no more once it cannot pass, so that an overloaded server is left to recover."""
    misses = 0

    def is_lost(outcome: Outcome) -> bool:
        nonlocal misses
        misses += not targets.are_met_by(outcome)
        return not targets.allow(misses, round(load.rate * load.seconds))

    return summarize(load, await driver.run(load, is_lost), targets)
