"""What an export tells its user, whether `octavo export` or `octavo serve` began it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.progress import Progress

from octavo.export.verify.reference import Measurement
from octavo.export.verify.samples import built_in_lines
from octavo.model.checkpoint import Checkpoint


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """It takes a stage's name and the share that is done, and shows them on a terminal."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        yield lambda stage, share: bar.update(task, description=stage, completed=share)


def summary(
    checkpoint: Checkpoint, target: Path, result: Measurement, measured_on: str = ""
) -> str:
    manifest = result.manifest
    size = decimal(sum(manifest.file_sizes.values()))
    lines = [
        f"Exported {manifest.name} to {target}",
        f"{manifest.precision} for {manifest.device}, {size}",
    ]
    if manifest.task and manifest.task.name == "embed":
        lines.append(f"vectors of {manifest.task.size} numbers, by {manifest.task.pooling} pooling")
    if len(checkpoint.folders) > 1:
        lines.append(f"the adapter is merged into {checkpoint.folders[-1]}")
    if checkpoint.is_imported:
        lines.append("in fp32 it gives the outputs of your samples")
    if manifest.precision == "int4":
        wider = "int8" if manifest.device == "cpu" else "fp16"
        lines.append(f"four bits change some answers: compare them with {wider}'s on your own work")
    measured_on = measured_on or f"{len(built_in_lines())} built-in lines"
    return "\n  ".join([*lines, f"on {measured_on}, {result.distance.description}"])
