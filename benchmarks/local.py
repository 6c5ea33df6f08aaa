"""Runs a workload in turn through LocalClient, and through Client with a real server."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import Any

from benchmarks.contenders import Octavo
from benchmarks.workloads import Workload, chosen_workloads, new_parser
from octavo.client import Client
from octavo.local import LocalClient

Answers = list[list[int]]
Way = Callable[[Client, Workload], Answers]


def in_one_call(client: Client, workload: Workload) -> Answers:
    return [each.token_ids for each in client.generate_batch(workload.prompts, **workload.options)]


def a_call_each(client: Client, workload: Workload) -> Answers:
    """All at once, as `make bench` sends them, unless the workload is one at a time."""
    with ThreadPoolExecutor(1 if workload.one_at_a_time else len(workload.prompts)) as pool:
        results = pool.map(partial(client.generate, **workload.options), workload.prompts)
        return [each.token_ids for each in results]


def compare(local: Client, remote: Client, workload: Workload, way: Way, rounds: int) -> str:
    expected = way(remote, workload)  # also the warm-up, as is the first of the local client's

    def rate_of(client: Client) -> float:
        started = time.perf_counter()
        answers = way(client, workload)
        seconds = time.perf_counter() - started
        if answers != expected:
            raise SystemExit(f"{type(client).__name__} did not give the server's first answers")
        return workload.amount / seconds

    rate_of(local)
    rates: dict[Client, list[float]] = {local: [], remote: []}
    for number in range(rounds):
        for client in ((local, remote), (remote, local))[number % 2]:
            rates[client].append(rate_of(client))
    ratios = [ours / theirs for ours, theirs in zip(rates[local], rates[remote], strict=True)]
    return (
        f"{median(ratios):.3f} times as fast ({min(ratios):.2f} to {max(ratios):.2f}), "
        f"{median(rates[local]):.1f} against {median(rates[remote]):.1f} {workload.unit}, "
        "with the same answers"
    )


def open_local(workload: Workload) -> LocalClient:
    """With the settings that the server gets."""
    precision: Any = workload.precision
    return LocalClient(
        workload.model,
        device="cpu",
        precision=precision,
        kernels=workload.kernels,
        prefix_cache=False,
        speculative_decoding=workload.speculates,
    )


def main() -> None:
    parser = new_parser("python -m benchmarks.local", __doc__)
    parser.set_defaults(names=["translate"])
    arguments, chosen = chosen_workloads(parser)
    for name, workload in chosen.items():
        if workload.task == "embed" or workload.sampling or workload.is_live:
            parser.error(f"{name} is not a fixed list of prompts with one right answer each")
    for name, workload in chosen.items():
        ways = {"a call each": a_call_each}
        ways |= {} if workload.one_at_a_time else {"one call": in_one_call}
        with (
            Octavo(workload) as server,
            Client(server.address, retries=0) as remote,
            open_local(workload) as local,
        ):
            for title, way in ways.items():
                outcome = compare(local, remote, workload, way, arguments.rounds)
                print(f"{name}, {title}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
