"""Train the 2017 Transformer on parallel text. The same command resumes a run."""

import argparse
import ctypes
import math
import sys
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from octavo.cli.calling import printable
from octavo.cli.errors import CommandError
from octavo.model.training.presets import PRESETS

if TYPE_CHECKING:
    from octavo.model.training.run import Plan, Run


def _within(kind: type, least: float, limit: float = math.inf) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not least <= (value := kind(text)) < limit:
            below = f" and below {limit}" if limit < math.inf else ""
            raise argparse.ArgumentTypeError(f"must be at least {least}{below}")
        return value

    return number


_COUNT, _SHARE = _within(int, 1, 2**31), _within(float, 0, 1)
_SETTINGS = {
    "layers": (_COUNT, "in each of the encoder and the decoder"),
    "width": (_COUNT, "the channels of a token"),
    "feed_forward": (_COUNT, "the channels inside a feed-forward layer"),
    "heads": (_COUNT, "of each attention layer"),
    "vocabulary": (_within(int, 261, 2**24), "the most pieces, for both languages"),
    "max_tokens": (_within(int, 8, 2**16), "the longest sentence; longer pairs are left out"),
    "batch_tokens": (_COUNT, "in one step, on the longer side"),
    "learning_rate": (_within(float, 1e-9), "its peak, at the end of the warm-up"),
    "warmup_steps": (_COUNT, "over which the learning rate rises"),
    "dropout": (_SHARE, "the share of channels dropped"),
    "label_smoothing": (_SHARE, "the share of probability spread over all tokens"),
    "seed": (_within(int, 0, 2**63), "for the weights, the order and dropout"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a TSV or CSV file of pairs, or two files with matching lines"
    add("files", nargs="+", type=Path, metavar="FILE", help=about)
    add("-o", "--output", required=True, type=Path, metavar="FOLDER", help="for the checkpoint")
    about = "the codes that callers will use, such as en:zh"
    add("--languages", default="source:target", metavar="SOURCE:TARGET", help=about)
    about = "names, or numbers from 1 (default: those named as the languages, or the first two)"
    add("--columns", nargs=2, metavar=("SOURCE", "TARGET"), help=about)
    about = "pairs to validate on (default: up to 500 sentences are held out)"
    add("--validation", nargs="+", type=Path, metavar="FILE", help=about)
    add("--epochs", type=_COUNT, default=20, metavar="N", help="in all (default: 20)")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto", help="auto prefers a GPU")
    about = "the most work that a killed run loses (default: 120)"
    add("--save-seconds", type=_within(float, 0), default=120, metavar="SECONDS", help=about)
    add("--preset", choices=PRESETS, default="small", help="base is the paper's (default: small)")
    add = parser.add_argument_group("changes to the preset").add_argument
    for name, (kind, about) in _SETTINGS.items():
        add("--" + name.replace("_", "-"), type=kind, metavar="N", help=about)


def run(arguments: argparse.Namespace) -> None:
    from filelock import FileLock, Timeout

    try:
        import iso639  # noqa: F401
        import matplotlib  # noqa: F401  (found missing now, and not after an epoch)
        import torch
    except ModuleNotFoundError as error:
        raise CommandError("Training needs Octavo's [train] extra") from error
    from octavo.engine.backends.cores import usable_cores
    from octavo.model.training.folder import LOCK_FILE
    from octavo.model.training.run import Run

    on_gpu = arguments.device != "cpu" and torch.cuda.is_available()
    if arguments.device == "cuda" and not on_gpu:
        raise CommandError("PyTorch finds no CUDA device. Install its CUDA build, or use the CPU.")
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    _keep_freed_memory()
    plan, folder = _read_plan(arguments), arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK_FILE, blocking=False):
            training = Run(folder, plan, torch.device("cuda" if on_gpu else "cpu"))
            _describe(training, plan)
            _train(training, folder, arguments.epochs, arguments.save_seconds)
    except Timeout as error:
        raise CommandError(
            f"Another run is training in {folder}. Wait for it, or stop it."
        ) from error
    except torch.OutOfMemoryError as error:
        raise CommandError(
            "The GPU is out of memory. Start again with --batch-tokens below 4096."
        ) from error
    best = training.progress.best
    assert best
    print(f"{folder} has the weights of step {best.step}, with validation loss {best.loss:.3f}.")
    print("Give that folder to `octavo serve` or `octavo export`.")


def _keep_freed_memory() -> None:
    """A quarter of a CPU step goes on page faults if glibc hands each large tensor back."""
    trim_threshold, mmap_threshold = -1, -3
    for option in (trim_threshold, mmap_threshold):
        ctypes.CDLL(None).mallopt(option, 2**30)


def _read_plan(arguments: argparse.Namespace) -> "Plan":
    from octavo.model.languages import parse_direction
    from octavo.model.training.corpus import read_pairs
    from octavo.model.training.run import Plan

    def changed(preset: Any) -> Any:
        given = {field.name: getattr(arguments, field.name) for field in fields(preset)}
        return replace(preset, **{name: v for name, v in given.items() if v is not None})

    shape, recipe = map(changed, PRESETS[arguments.preset])
    if shape.width % (8 * shape.heads):
        raise CommandError(f"--width {shape.width} must be a multiple of 8 times --heads")
    if (direction := parse_direction(arguments.languages)).prefix:
        raise CommandError("--languages takes no prefix here: the model learns one direction")
    languages = direction.source, direction.target
    if arguments.columns and 1 not in (len(arguments.files), len(arguments.validation or ())):
        raise CommandError("--columns applies to a table, and two files were given")
    texts = [
        read_pairs(files, languages, arguments.columns if len(files) == 1 else None)
        if files
        else []
        for files in (arguments.files, arguments.validation)
    ]
    return Plan(shape, recipe, languages, *texts)


def _describe(training: "Run", plan: "Plan") -> None:
    source, target = (printable(text[:60]) for text in plan.pairs[0])
    print(f"Read {len(plan.pairs):,} pairs. The first is: {source} → {target}")
    if too_long := training.examples.too_long + training.held_out.too_long:
        print(f"Left out {too_long:,} that are longer than --max-tokens {plan.shape.max_tokens}.")
    print(
        f"Training {training.parameters:,} parameters, with a vocabulary of "
        f"{training.shape.vocabulary:,}, on {len(training.examples):,} pairs. "
        f"Validating on {len(training.held_out):,}.",
        flush=True,
    )
    if step := training.progress.step:
        print(f"Resuming after step {step}.", flush=True)


def _train(training: "Run", folder: Path, epochs: int, save_seconds: float) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from octavo.model.training.plot import plot_losses

    console, progress = Console(stderr=True), training.progress
    hidden, shared = not console.is_terminal, sys.stdout.isatty()
    with Progress(console=console, transient=True, disable=hidden, redirect_stdout=shared) as bar:
        task = bar.add_task("", total=epochs * training.steps_per_epoch, completed=progress.step)
        for loss in training.steps(epochs, save_seconds):
            bar.update(task, description=f"loss {loss:.2f}", completed=progress.step)
            if progress.validations and (latest := progress.validations[-1]).step == progress.step:
                print(
                    f"epoch {latest.step / training.steps_per_epoch:.4g}, step {latest.step}, "
                    f"{progress.seconds:.0f} s: training loss {latest.training_loss:.3f}, "
                    f"validation loss {latest.loss:.3f}",
                    flush=True,
                )
                plot_losses(progress.validations, folder / "loss.png")
