"""Exports a bundle, measures it against fp32, and only then moves it into place."""

import logging
import math
import shutil
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from octavo.export.bundle import write_bundle
from octavo.export.graphs.encoding import Role
from octavo.export.operators.balancing import Calibration
from octavo.export.plan import Customization, plan_bundle
from octavo.export.staging import move_into_place, staging_for
from octavo.export.verify.calibration import calibrate
from octavo.export.verify.import_check import check_import
from octavo.export.verify.reference import Measurement, Reference
from octavo.export.verify.samples import built_in_lines
from octavo.model.bundle import Bundle
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.manifest import DEVICES, DeviceKind, Manifest, Precision

logger = logging.getLogger(__name__)

FP16_LIMIT = 65_504
_FP16_MARGIN = 2  # for input that drives the model harder than the samples do
# Tried in turn where bounded int8 is too far. A softmax magnifies attention's errors.
_FULL_RANGE: tuple[Collection[Role], ...] = (["attention input"], get_args(Role))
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
    for note in plan_bundle(checkpoint, customization).notes:
        logger.warning("%s: %s.", customization.name, note)
    with staging_for(target) as staging:
        lines = lines or built_in_lines()
        trials = _Trials(checkpoint, customization, device, staging, lines, report)
        first, second = _AUTO[device]
        result = trials.measure(first if precision == "auto" else precision)
        if (fault := _find_fault(result)) and precision == "auto":
            logger.warning("%s, so the bundle is %s.", fault, second)
            fault = _find_fault(result := trials.measure(second))
        if not result.manifest.probe or (fault and precision == "int4"):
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
        device: DeviceKind,
        staging: Path,
        lines: Sequence[str],
        report: Callable[[str, float], None],
    ) -> None:
        self._checkpoint, self._customization = checkpoint, customization
        self._device, self._staging, self._report = device, staging, report
        exact = self._write("fp32", "Writing fp32")
        if checkpoint.is_imported:
            check_import(checkpoint, exact)
        self._reference = Reference(exact, lines, staging, partial(report, "Running fp32"))

    def folder_of(self, manifest: Manifest) -> Path:
        return self._staging / manifest.digest.replace(":", "-")

    def measure(self, precision: Precision) -> Measurement:
        if precision == "fp32":
            return self._reference.exact
        calibration = self._calibrate() if precision in ("int8", "int4") else None
        write = partial(self._write, precision, f"Writing {precision}", calibration)
        progress = partial(self._report, "Measuring")
        result = self._reference.measure(write(), progress)
        for roles in _FULL_RANGE if precision == "int8" else ():
            if not result.distance.is_close:
                shutil.rmtree(self.folder_of(result.manifest))
                result = self._reference.measure(write(roles), progress)
        return result

    def _calibrate(self) -> Calibration:
        """On int8, which is faster than fp32 and gives the same bits on every processor."""
        draft = self._write("int8", "Writing a draft")
        calibration = calibrate(draft, partial(self._report, "Calibrating"))
        shutil.rmtree(draft.folder)
        return calibration

    def _write(
        self,
        precision: Precision,
        stage: str,
        calibration: Calibration | None = None,
        full_range: Collection[Role] = (),
    ) -> Bundle:
        folder = self._staging / "new"
        manifest = write_bundle(
            self._checkpoint,
            folder,
            precision,
            self._customization,
            partial(self._report, stage),
            self._device if self._device in DEVICES[precision] else None,
            calibration,
            full_range,
        )
        return Bundle(folder.rename(self.folder_of(manifest)), manifest)


def _find_fault(result: Measurement) -> str | None:
    precision = result.manifest.precision
    if not math.isfinite(result.distance.value):
        return f"At {precision} the model overflows"
    if precision != "bf16" and result.peak * _FP16_MARGIN > FP16_LIMIT:  # int4 computes in fp16 too
        peak = f"{result.peak:.0f}"
        return f"At {precision} a tensor reaches {peak}, close to the limit of {FP16_LIMIT}"
    if not result.distance.is_close:
        found = f"{result.distance.description}; the limit is {result.distance.limit:g}"
        return f"At {precision} the model is too far from fp32 ({found})"
    return None
