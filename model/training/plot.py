"""Draws a run's losses."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from octavo.model.training.folder import Validation, replace_file


def plot_losses(validations: Sequence[Validation], path: Path) -> None:
    steps, training, validation = zip(*validations, strict=True)
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, training, marker=".", label="training")
    axes.plot(steps, validation, marker=".", label="validation")
    axes.set(xlabel="step", ylabel="loss per token, with label smoothing")
    axes.grid(alpha=0.3)
    axes.legend()
    replace_file(path, lambda partial: figure.savefig(partial, format="png", dpi=110))
