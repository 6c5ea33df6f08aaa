"""Exports a bundle, measures it against fp32, and only then moves it into place."""

import logging
import math
import shutil
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from octavo.export.bundle import Customization, write_bundle
from octavo.export.graphs.dense import PLAIN_INT8, Int8Recipe, Role
from octavo.export.staging import move_into_place, staging_for
from octavo.export.verify.import_check import check_import
from octavo.export.verify.reference import Measurement, Reference
from octavo.export.verify.samples import built_in_lines
from octavo.model.bundle import Bundle
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.manifest import DeviceKind, Manifest, Precision

logger = logging.getLogger(__name__)

FP16_LIMIT = 65_504
_FP16_MARGIN = 2  # for input that drives the model harder than the samples do
_WORTH_KEEPING = 0.8  # a change to the recipe is kept if it leaves less of the distance than this
_MOST_FP32_ROLES = 3  # past that, int8 saves too little
# What `auto` tries, and what it falls back to.
_AUTO: dict[DeviceKind, tuple[Precision, Precision]] = {
    "cpu": ("int8", "fp32"),
    "cuda": ("fp16", "bf16"),
}


def export_checked(
    checkpoint: Checkpoint,
    target: Path,
    precision: Precision | Literal["auto"],
    customization: Customization,
    device: DeviceKind = "cpu",
    lines: Sequence[str] = (),
    report: Callable[[str, float], None] = lambda stage, share: None,
) -> Measurement:
    target = target.resolve()
    with staging_for(target) as staging:
        trials = _Trials(checkpoint, customization, staging, lines or built_in_lines(), report)
        first, second = _AUTO[device]
        result = trials.best_at(first if precision == "auto" else precision)
        if (fault := _find_fault(result)) and precision == "auto":
            logger.warning("%s, so the bundle is %s.", fault, second)
            fault = _find_fault(result := trials.best_at(second))
        if not result.manifest.probe:
            raise CheckpointError(f"{fault}. Choose another --precision.")
        if fault:
            logger.warning("%s. Check its answers.", fault)
        folder = trials.folder_of(result.manifest)
        result.manifest.write(folder)
        move_into_place(folder, target)
    return result


class _Trials:
    def __init__(
        self,
        checkpoint: Checkpoint,
        customization: Customization,
        staging: Path,
        lines: Sequence[str],
        report: Callable[[str, float], None],
    ) -> None:
        self._checkpoint, self._customization = checkpoint, customization
        self._staging, self._report = staging, report
        exact = self._write("fp32")
        if checkpoint.is_imported:
            check_import(checkpoint, exact)
        self._reference = Reference(exact, lines, staging, partial(report, "Running fp32"))

    def folder_of(self, manifest: Manifest) -> Path:
        return self._staging / manifest.digest.replace(":", "-")

    def best_at(self, precision: Precision) -> Measurement:
        """Where int8 costs too much, tries SmoothQuant and fp32 layers, and keeps what helps."""
        if precision == "fp32":
            return self._reference.exact
        kept = PLAIN_INT8
        best = self._measure(precision, kept)
        if precision != "int8":
            return best
        # An encoder's head is never quantized.
        roles = [r for r in get_args(Role) if r != "output head" or not best.manifest.task]
        untried = deque([None, *roles])  # None is SmoothQuant, which costs no speed and comes first
        rejected: list[Role | None] = []
        while untried and not best.distance.is_close and len(kept.fp32_roles) < _MOST_FP32_ROLES:
            role = untried.popleft()
            tried = (
                replace(kept, fp32_roles=kept.fp32_roles | {role})
                if role
                else replace(kept, smooth_quant=True)
            )
            other = self._measure(precision, tried)
            if (
                other.distance.is_close
                or other.distance.value < best.distance.value * _WORTH_KEEPING
            ):
                best, other, kept = other, best, tried
                untried += rejected  # the error that is now gone may have hidden their gain
                rejected = []
            else:
                rejected.append(role)
            shutil.rmtree(self.folder_of(other.manifest))
        return best

    def _measure(self, precision: Precision, recipe: Int8Recipe) -> Measurement:
        return self._reference.measure(
            self._write(precision, recipe), partial(self._report, "Measuring")
        )

    def _write(self, precision: Precision, recipe: Int8Recipe = PLAIN_INT8) -> Bundle:
        folder, progress = self._staging / "new", partial(self._report, f"Writing {precision}")
        manifest = write_bundle(
            self._checkpoint, folder, precision, self._customization, progress, recipe
        )
        return Bundle(folder.rename(self.folder_of(manifest)), manifest)


def _find_fault(result: Measurement) -> str | None:
    precision = result.manifest.precision
    if not math.isfinite(result.distance.value):
        return f"At {precision} the model overflows"
    if precision == "fp16" and result.peak * _FP16_MARGIN > FP16_LIMIT:
        return f"At fp16 a tensor reaches {result.peak:.0f}, close to the limit of {FP16_LIMIT}"
    if not result.distance.is_close:
        return f"At {precision} the model is too far from fp32 ({result.distance.description})"
    return None
