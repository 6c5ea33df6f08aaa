"""Prints each figure beside its target."""

from collections import Counter
from collections.abc import Iterable

from benchmarks.load.calls import Outcome


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show(name: str, figure: str, target: str = "", is_met: bool = True) -> None:
    verdict = f"  (target: {target}; {'met' if is_met else 'MISSED'})" if target else ""
    print(f"  {name}: {figure}{verdict}", flush=True)


def statuses(outcomes: Iterable[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes).most_common()
    return ", ".join(f"{count} {status}" for status, count in counts) or "none"
