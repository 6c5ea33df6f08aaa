"""The figures of one run, and whether it met its targets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octavo.client._load.driver import Load, Outcome, Run

PERCENTILES = {"p50": 50, "p90": 90, "p99": 99}
_MOST_CPU = 0.9
_LEAST_LAG = 0.02  # below this, in seconds, lateness is any busy machine's
_MOST_LAG_SHARE = 0.1  # of the median call

Percentiles = dict[str, float]


@dataclass(frozen=True)
class Targets:
    """In seconds. A call is good if it succeeds and meets each one that is set."""

    first_token: float | None = None
    token_gap: float | None = None  # the call's mean
    total: float | None = None
    percent: float = 99.0  # of the calls must be good

    @property
    def are_set(self) -> bool:
        return bool(self.first_token or self.token_gap or self.total)

    def are_met_by(self, outcome: Outcome) -> bool:
        pairs = (
            (outcome.first_token, self.first_token),
            (outcome.mean_gap, self.token_gap),
            (outcome.total, self.total),
        )
        return outcome.status == "OK" and not any(a and b and a > b for a, b in pairs)

    def allow(self, misses: int, calls: float) -> bool:
        return 100 * (calls - misses) >= self.percent * calls


@dataclass(frozen=True)
class Summary:
    """Its fields are those of the JSON report. Times are seconds, of the calls that succeeded."""

    concurrency: int | None
    rate: float | None
    seconds: float
    calls: int
    statuses: dict[str, int]
    first_errors: dict[str, str]
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    calls_per_second: float
    input_tokens_per_second: float
    output_tokens_per_second: float
    audio_seconds_per_second: float
    good_calls: int
    goodput: float
    met_targets: bool
    first_token: Percentiles
    token_gap: Percentiles
    total: Percentiles
    refusal: Percentiles  # the time to an UNAVAILABLE
    open_calls: Percentiles
    warnings: list[str]
    server_lost: str | None  # how, if it died or froze

    @property
    def good_share(self) -> float:
        return self.good_calls / max(1, self.calls)


def summarize(load: Load, run: Run, targets: Targets) -> Summary:
    outcomes, seconds = run.outcomes, run.seconds
    done = [outcome for outcome in outcomes if outcome.status == "OK"]
    good = sum(map(targets.are_met_by, done))
    read = sum(outcome.input_tokens for outcome in done)
    cached = sum(outcome.cached_tokens for outcome in done)
    written = sum(outcome.output_tokens for outcome in done)
    total = percentiles([outcome.total for outcome in done])
    warnings = _generator_warnings(run, total.get("p50", 0))
    if cached > read / 2:
        warnings.append(
            f"The prefix cache supplied {cached / read:.0%} of the input. If real traffic repeats "
            "less, give more inputs, or start the server with --no-prefix-cache."
        )
    return Summary(
        concurrency=load.concurrency or None,
        rate=load.rate or None,
        seconds=seconds,
        calls=len(outcomes),
        statuses=dict(Counter(outcome.status for outcome in outcomes)),
        first_errors={o.status: o.details for o in reversed(outcomes) if o.status != "OK"},
        input_tokens=read,
        cached_tokens=cached,
        output_tokens=written,
        calls_per_second=len(done) / seconds,
        input_tokens_per_second=read / seconds,
        output_tokens_per_second=written / seconds,
        audio_seconds_per_second=sum(outcome.audio_seconds for outcome in done) / seconds,
        good_calls=good,
        goodput=good / seconds,
        met_targets=not run.server_lost and targets.allow(len(outcomes) - good, len(outcomes)),
        first_token=percentiles([o.first_token for o in done if o.first_token is not None]),
        token_gap=percentiles(run.gaps),
        total=total,
        refusal=percentiles([o.total for o in outcomes if o.status == "UNAVAILABLE"]),
        open_calls=percentiles(run.open_calls),
        warnings=warnings,
        server_lost=run.server_lost,
    )


def percentiles(values: Sequence[float]) -> Percentiles:
    if not values:
        return {}
    return dict(
        zip(PERCENTILES, np.percentile(values, [*PERCENTILES.values()]).tolist(), strict=True)
    )


def _generator_warnings(run: Run, median_call: float) -> list[str]:
    lag, cpu = percentiles(run.lags).get("p90", 0), run.cpu_share
    if lag > max(_LEAST_LAG, _MOST_LAG_SHARE * median_call) or cpu > _MOST_CPU:
        return [
            f"The load generator was a bottleneck: it used {cpu:.0%} of a core and ran "
            f"{lag * 1000:.0f} ms late at p90. Give it a core of its own, or run several."
        ]
    return []
