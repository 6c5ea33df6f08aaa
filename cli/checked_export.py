"""Exports a bundle, measures it against fp32, and only then moves it into place."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from octavo.cli.reference import Reference
from octavo.export.bundle import Customization, write_bundle
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.manifest import Device, Manifest, Precision

logger = logging.getLogger(__name__)

MOST_DIVERGENCE = 0.02
FP16_LIMIT = 65_504
_FP16_MARGIN = 2  # for input that drives the model harder than the samples do
# What `auto` tries, and what it falls back to.
_AUTO: dict[Device, tuple[Precision, Precision]] = {
    "cpu": ("int8", "fp32"),
    "cuda": ("fp16", "bf16"),
}


def export_checked(
    checkpoint: Checkpoint,
    target: Path,
    precision: Precision | Literal["auto"],
    customization: Customization,
    device: Device = "cpu",
    report: Callable[[str, float], None] = lambda stage, share: None,
) -> Manifest:
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as name:
        staging = Path(name)

        def write(precision: Precision) -> tuple[Path, Manifest]:
            folder, progress = staging / precision, partial(report, f"Writing {precision}")
            return folder, write_bundle(checkpoint, folder, precision, customization, progress)

        reference = Reference(*write("fp32"), staging, partial(report, "Running fp32"))

        def measure(precision: Precision) -> tuple[Manifest, str | None]:
            if precision == "fp32":
                return reference.sealed, None
            manifest, peak = reference.measure(*write(precision), partial(report, "Measuring"))
            return manifest, _find_fault(manifest, peak)

        first, second = _AUTO[device]
        manifest, fault = measure(first if precision == "auto" else precision)
        if fault and precision == "auto":
            logger.warning("%s, so the bundle is %s.", fault, second)
            manifest, fault = measure(second)
        if manifest.divergence is None:
            raise CheckpointError(f"{fault}. Choose another --precision.")
        if fault:
            logger.warning("%s, so check its answers.", fault)
        manifest.write(staging / manifest.precision)
        (staging / manifest.precision).rename(target)
    return manifest


def _find_fault(manifest: Manifest, peak: float) -> str | None:
    at = f"At {manifest.precision}"
    if manifest.divergence is None:
        return f"{at} the model overflows"
    if manifest.precision == "fp16" and peak * _FP16_MARGIN > FP16_LIMIT:
        return f"{at} a tensor reaches {peak:.0f}, close to the limit of {FP16_LIMIT}"
    if manifest.divergence >= MOST_DIVERGENCE:
        measured = f"{manifest.divergence:.3f}, above {MOST_DIVERGENCE}"
        return f"{at} the mean KL divergence from fp32 is {measured}"
    return None
