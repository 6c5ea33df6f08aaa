"""Shows a load test's results: as tables on a terminal, and as a chart in a file."""

import math
from pathlib import Path

from rich import box
from rich.bar import Bar
from rich.console import Console
from rich.table import Table

from octavo.cli.calling import printable
from octavo.client._load.summary import PERCENTILES, Summary, Targets

_TIMES = {"first_token": "first token", "token_gap": "token gap", "total": "total"}


def show_run(console: Console, summary: Summary, targets: Targets) -> None:
    statuses = ", ".join(f"{count} {status}" for status, count in summary.statuses.items())
    console.print(f"{summary.calls} calls in {summary.seconds:.1f} s: {statuses}")
    for status, details in summary.first_errors.items():
        console.print(f"  the first {status}: {printable(details)}")
    written = f", {summary.output_tokens_per_second:.0f} out" if summary.output_tokens else ""
    console.print(
        f"Throughput: {summary.calls_per_second:.2f} calls/s; "
        f"tokens/s: {summary.input_tokens_per_second:.0f} in{written}"
    )
    if summary.audio_seconds_per_second:
        console.print(f"Audio: {summary.audio_seconds_per_second:.1f} s in each second")
    if targets.are_set:
        console.print(
            f"Goodput: {summary.goodput:.2f} calls/s. {summary.good_share:.1%} of "
            f"the calls met the targets, and {targets.percent:g}% must."
        )
    table = _table("ms", *PERCENTILES)
    for name, label in (_TIMES | {"refusal": "refusal"}).items():
        if times := getattr(summary, name):
            table.add_row(label, *map(_milliseconds, times.values()))
    if table.rows:
        console.print(table)


def show_sweep(console: Console, summaries: list[Summary], best: Summary | None) -> None:
    times = _measured(summaries)
    labels = (f"{_TIMES[name]}\np99 ms" for name in times)
    table = _table("offered\ncalls/s", "goodput\ncalls/s", "good", *labels, "")
    longest = max(summary.total.get("p99", 0) for summary in summaries) or 1
    for summary in sorted(summaries, key=lambda summary: summary.rate or 0):
        colour = "green" if summary.met_targets else "red"
        table.add_row(
            f"{summary.rate:.2f}" if summary.rate else "alone",
            f"{summary.goodput:.2f}",
            f"{summary.good_share:.1%}",
            *(_milliseconds(getattr(summary, name).get("p99", math.nan)) for name in times),
            Bar(longest, 0, summary.total.get("p99", 0), width=20, color=colour),
        )
    console.print(table)
    errors = {status: text for each in summaries for status, text in each.first_errors.items()}
    for status, details in errors.items():
        console.print(f"Some calls ended in {status}: {printable(details)}")
    if best:
        console.print(f"The highest rate that met the targets: {best.rate:.2f} calls/s")


def plot_sweep(path: Path, summaries: list[Summary], targets: Targets, title: str) -> None:
    from matplotlib.figure import Figure

    trials = sorted((each for each in summaries if each.rate), key=lambda each: each.rate or 0)
    rates, times = [each.rate or 0 for each in trials], _measured(summaries)
    figure = Figure((3.6 * (len(times) + 1), 3.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    *panels, last = figure.subplots(1, len(times) + 1, squeeze=False)[0]
    for panel, name in zip(panels, times, strict=True):
        for level in PERCENTILES:
            values = [1000 * getattr(each, name).get(level, math.nan) for each in trials]
            panel.plot(rates, values, marker="o", markersize=4, label=level)
        if target := getattr(targets, name):
            panel.axhline(1000 * target, color="grey", linestyle="--", label="target")
        panel.set_ylabel(f"{_TIMES[name]}, ms")
    last.plot(rates, [each.calls_per_second for each in trials], marker="o", label="answered")
    last.plot(rates, [each.goodput for each in trials], marker="o", label="within the targets")
    last.set_ylabel("calls/s")
    for panel in (*panels, last):
        panel.set(xlabel="offered calls/s", xlim=(0, None), ylim=(0, None))
        panel.legend(frameon=False)
    figure.savefig(path, dpi=150)


def _measured(summaries: list[Summary]) -> list[str]:
    return [name for name in _TIMES if any(getattr(summary, name) for summary in summaries)]


def _table(*headers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for header in headers:
        table.add_column(header, justify="right")
    return table


def _milliseconds(seconds: float) -> str:
    return "" if math.isnan(seconds) else f"{1000 * seconds:,.1f}"
