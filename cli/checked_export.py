"""Exports a bundle, measures it against fp32, and only then moves it into place."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from octavo.cli.reference import Reference
from octavo.export.bundle import Customization, write_bundle
from octavo.model.checkpoint import Checkpoint
from octavo.model.manifest import Manifest, Precision

MOST_DIVERGENCE = 0.02


def export_checked(
    checkpoint: Checkpoint,
    target: Path,
    precision: Precision | Literal["auto"],
    customization: Customization,
    report: Callable[[str, float], None] = lambda stage, share: None,
) -> tuple[Manifest, float]:
    """Also returns the divergence at the precision that was tried, even if fp32 was kept."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as name:
        staging = Path(name)

        def write(precision: Precision) -> tuple[Path, Manifest]:
            folder, progress = staging / precision, partial(report, f"Writing {precision}")
            return folder, write_bundle(checkpoint, folder, precision, customization, progress)

        folder, manifest = write("fp32")
        reference = Reference(folder, manifest, staging, partial(report, "Running fp32"))
        manifest, divergence = reference.sealed, 0.0
        if precision != "fp32":
            tried, unsealed = write("int8" if precision == "auto" else precision)
            measured, divergence = reference.measure(tried, unsealed, partial(report, "Measuring"))
            if precision != "auto" or divergence < MOST_DIVERGENCE:
                folder, manifest = tried, measured
        manifest.write(folder)
        folder.rename(target)
    return manifest, divergence
