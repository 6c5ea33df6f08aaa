"""Runs the load test that `octavo bench` was asked for."""

import argparse
import asyncio
import json
import math
import random
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import cycle
from typing import Any

import grpc
from rich.console import Console
from rich.progress import Progress

from octavo.cli.bench_display import plot_sweep, show_run, show_sweep
from octavo.cli.calling import call_options, printable, read_tls
from octavo.cli.errors import CommandError
from octavo.client._connection import open_channel, open_stub
from octavo.client._load.driver import Driver, Load, Run
from octavo.client._load.files import Row, has_columns, read_recordings, read_rows
from octavo.client._load.liveness import Liveness, ServerLostError
from octavo.client._load.summary import Summary, Targets, summarize
from octavo.client._load.sweep import best_of, sweep
from octavo.client._load.workload import COLUMNS, Workload
from octavo.client._speech import SpeechArguments
from octavo.proto.v1 import inference_pb2 as pb

_SECONDS, _CONCURRENCY, _INPUT_TOKENS, _TIMEOUT = 20.0, 8, 128, 120.0
_ONE_A_CALL = {"answer": "question", "translate": "text", "transcribe": "recording"}


def load_test(arguments: argparse.Namespace) -> None:
    targets = Targets(
        arguments.target_first_token,
        arguments.target_token_gap,
        arguments.target_total,
        arguments.target_percent,
    )
    try:
        workload, runs = asyncio.run(_measure(arguments, targets))
    except ServerLostError as error:
        raise _went_away(arguments, str(error)) from error
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    lost, title = runs[-1].server_lost, printable(f"{workload.method} on {workload.model}")
    best = None if lost else best_of(runs)  # a search that was cut short has found no highest rate
    console.print(title)
    if arguments.sweep:
        show_sweep(console, runs, best)
    else:
        show_run(console, runs[0], targets)
    report: dict[str, Any] = {
        "workload": asdict(workload),
        "targets": asdict(targets),
        "runs": [*map(asdict, runs)],
    }
    if best and arguments.sweep:
        # With that many always open, calls take as long as at this rate's busier moments.
        queue = math.ceil(best.open_calls.get("p90") or 1) * workload.batch_size
        report |= {"highest_rate": best.rate, "suggested_max_queue": queue}
        console.print(_advice(best))
    for warning in ((arguments.sweep and best) or runs[-1]).warnings:
        console.print(f"Warning: {warning}", style="yellow")
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    if arguments.plot:
        plot_sweep(arguments.plot, runs, targets, title)

    if lost:
        raise _went_away(arguments, f"{lost}. The figures are of the time until then")
    if not any(run.calls_per_second for run in runs):
        raise CommandError("No call succeeded")
    if targets.are_set and not (best if arguments.sweep else runs[0].met_targets):
        raise CommandError("The targets were missed")


def _went_away(arguments: argparse.Namespace, how: str) -> CommandError:
    return CommandError(f"The server at {arguments.server} went away: {how}.")


def _advice(best: Summary) -> str:
    # The first token's time, or else the whole call's, is the most that a call can have waited.
    wait = (best.first_token or best.total)["p99"]
    return (
        "Past that rate, the server refuses at once a call that cannot finish by its deadline, "
        f"which --timeout gives here. For callers that send none, try --max-wait {wait:.2g} on it."
    )


async def _measure(
    arguments: argparse.Namespace, targets: Targets
) -> tuple[Workload, list[Summary]]:
    # With no retries, so that each call is counted once here and once by the server.
    async with open_channel(grpc.aio, arguments.server, 0, read_tls(arguments)) as channel:
        stub, timeout = open_stub(channel, arguments.api_key), arguments.timeout or _TIMEOUT
        liveness = Liveness(channel)
        listed = await liveness.guard(stub.ListModels(pb.ListModelsRequest(), timeout=timeout))
        model = _choose_model(listed.models, arguments.model)
        workload = _describe_workload(arguments, model)
        if (arguments.target_first_token or arguments.target_token_gap) and (
            workload.method != "GenerateStream"
        ):
            raise CommandError(f"{workload.method} does not stream, so only --target-total applies")
        seed = random.getrandbits(32) if arguments.seed is None else arguments.seed
        rows = await liveness.guard(_rows(arguments, workload, model, stub, seed))

        console = Console(stderr=True, highlight=False)
        with Progress(console=console, transient=True, auto_refresh=False) as bar:
            bar.add_task("", total=1)
            on_tick = partial(_show_progress, bar)
            method, requests = getattr(stub, workload.method), workload.requests(rows)
            driver = Driver(method, requests, timeout, seed, liveness, on_tick)
            if not arguments.sweep:
                load = _describe_load(arguments)
                return workload, [summarize(load, await driver.run(load), targets)]
            runs = []
            async for run in sweep(driver, arguments.duration or _SECONDS, targets):
                offered = f"{run.rate:.2f} calls/s" if run.rate else "One at a time"
                console.print(f"{offered}: {run.good_calls} good of {run.calls}")
                runs.append(run)
            return workload, runs


def _choose_model(models: list[pb.Model], name: str | None) -> pb.Model:
    matching = [model for model in models if name in (None, model.name)]
    if len(matching) != 1:
        names = printable(", ".join(model.name for model in models))
        raise CommandError(f"Choose a --model from {names}")
    return matching[0]


def _describe_workload(arguments: argparse.Namespace, model: pb.Model) -> Workload:
    translates = arguments.target or arguments.source
    task = arguments.task or ("translate" if translates else model.tasks[0])
    if translates and task != "translate":
        raise CommandError(f"--target and --source are languages, and do not apply to {task}")
    if task not in model.tasks:
        raise CommandError(
            printable(f"{model.name} has no task {task!r}. It has {', '.join(model.tasks)}.")
        )
    if (one := _ONE_A_CALL.get(task)) and arguments.batch_size > 1:
        raise CommandError(f"A call to {task} has one {one}, so --batch-size does not apply")
    given = call_options(arguments) | {"model": None, "timeout": None, "priority": None}
    given["ignore_eos"] = arguments.ignore_eos
    options: Any = {k: v for k, v in given.items() if v is not None and v is not False}
    if task == "transcribe":
        options |= {"language": arguments.language} if arguments.language else {}
        _check_for_speech(arguments, options)
    elif arguments.language:
        raise CommandError(f"--language is that of recordings, and does not apply to {task}")
    # Streaming would turn off the beams that a model uses by default.
    inherited = 1 if arguments.temperature else model.defaults.num_beams
    streams = not arguments.no_stream and (arguments.num_beams or inherited) <= 1
    return Workload(
        task,
        model.name,
        options,
        arguments.batch_size,
        streams,
        arguments.prefix,
        arguments.priority,
        arguments.source,
        arguments.target,
    )


def _check_for_speech(arguments: argparse.Namespace, options: dict[str, Any]) -> None:
    if not arguments.file:
        raise CommandError("Name a recording to send, or a folder of them")
    for_text = [name for name in ("prefix", "column") if getattr(arguments, name)]
    if for_text := for_text + sorted(options.keys() - SpeechArguments.__annotations__.keys()):
        raise CommandError(f"--{for_text[0].replace('_', '-')} does not apply to transcribe")


async def _rows(
    arguments: argparse.Namespace, workload: Workload, model: pb.Model, stub: Any, seed: int
) -> Iterator[Row]:
    if workload.task == "transcribe":
        return cycle(read_recordings(arguments.file))
    if arguments.column and not (arguments.file and has_columns(arguments.file)):
        raise CommandError("--column needs a file that ends in .csv, .tsv, .json or .jsonl")
    if arguments.file:
        columns = [arguments.column] if arguments.column else COLUMNS[workload.task]
        workload.check(rows := read_rows(arguments.file, columns))
        return cycle(rows)
    most = 2**16 if workload.task == "answer" else model.max_input_tokens
    lengths = arguments.input_tokens or range(usual := min(_INPUT_TOKENS, most), usual + 1)
    if lengths[-1] > most:
        raise CommandError(f"--input-tokens may be {most} at most for this model")
    return await workload.made_up_rows(stub, lengths, random.Random(seed))


def _describe_load(arguments: argparse.Namespace) -> Load:
    return Load(
        concurrency=0 if arguments.rate else arguments.concurrency or _CONCURRENCY,
        rate=arguments.rate or 0,
        seconds=arguments.duration or (math.inf if arguments.calls else _SECONDS),
        calls=arguments.calls or math.inf,
    )


def _show_progress(bar: Progress, load: Load, run: Run) -> None:
    if len(run.open_calls) % 10 == 1:  # drawing is paid for by the calls that are being timed
        share = max(run.seconds / load.seconds, len(run.outcomes) / load.calls)
        about = f"{len(run.outcomes)} done, {run.open_calls[-1]} open"
        bar.update(bar.task_ids[0], completed=min(share, 0.99), description=about, refresh=True)
