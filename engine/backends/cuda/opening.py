"""Opens a CUDA bundle in the fastest way that gives the right answers on this GPU."""

import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backends.cuda.device import Device
from octavo.engine.backends.cuda.encoder import CudaEncoder
from octavo.engine.backends.cuda.generator import CudaRunner
from octavo.engine.backends.probe import probe_pages, run_probe
from octavo.model.errors import BundleError
from octavo.model.manifest import Manifest

logger = logging.getLogger(__name__)

GPU_CACHE_SHARE = 0.85  # of the free memory; captured graphs and fragmentation need the rest
# Whether each is fused, and whether it replays.
WAYS = {
    "the fused graphs with replay": (True, True),
    "the fused graphs without replay": (True, False),
    "the standard graphs": (False, False),
}


def open_cuda_runner(
    folder: Path, manifest: Manifest, allowed: NDArray[np.uint8], device: Device
) -> CudaRunner | CudaEncoder:
    """The runner has passed the probe and run its largest step. Any cache is still tiny."""
    has_fused = any(".fused." in name for name in manifest.file_sizes)
    if not has_fused:
        logger.warning("%s has a head size that fused attention does not take", manifest.name)
    faults: list[str] = []
    for way, (fused, replays) in WAYS.items():
        if (fused and not has_fused) or (replays and manifest.task):
            continue
        runner: CudaRunner | CudaEncoder | None = None
        try:
            if manifest.task:
                runner = CudaEncoder(folder, manifest, device, fused=fused)
            else:
                runner = CudaRunner(folder, manifest, allowed, device, fused=fused, replays=replays)
                runner.reserve(probe_pages(manifest))
                run_probe(runner, manifest, stepwise=True)  # decoding has kernels of its own
            run_probe(runner, manifest)
            runner.warm_up()
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            faults.append(f"{way}: {error}")
            logger.warning("%s cannot use %s", manifest.name, faults[-1])
            if runner:
                runner.close()
        else:
            logger.log(
                logging.WARNING if faults else logging.INFO, "%s uses %s", manifest.name, way
            )
            return runner
    raise BundleError(f"{manifest.name} does not run on this GPU.\n  " + "\n  ".join(faults))
