"""Opens a CUDA bundle in the fastest execution mode that gives the right answers on this GPU."""

import logging

from octavo.engine.backends.cuda.backend import CudaBackend
from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.encoder import CudaEncoder
from octavo.engine.backends.cuda.generator import CudaGenerator
from octavo.engine.backends.cuda.modes import STANDARD, Mode, modes_of
from octavo.engine.backends.probe import probe_pages, run_probe
from octavo.model.bundle import Bundle
from octavo.model.errors import BundleError

logger = logging.getLogger(__name__)


def open_in_mode(bundle: Bundle, device: Gpu, mode: Mode) -> CudaBackend:
    return (CudaEncoder if bundle.manifest.task else CudaGenerator)(bundle, device, mode)


def open_in_best_mode(bundle: Bundle, device: Gpu) -> CudaBackend:
    """The backend has passed the probe and run its largest step. Any cache is still tiny."""
    manifest, modes = bundle.manifest, modes_of(bundle.manifest)
    if modes == [STANDARD]:
        logger.warning("%s has a head size that fused attention does not take", manifest.name)
    faults: list[str] = []
    for mode in modes:
        backend = None
        try:
            backend = open_in_mode(bundle, device, mode)
            if manifest.cache:
                backend.reserve(probe_pages(manifest))
                run_probe(backend, manifest, stepwise=True)  # decoding has kernels of its own
            backend.probe()
            backend.warm_up()
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            faults.append(f"{mode}: {error}")
            logger.warning("%s cannot use %s", manifest.name, faults[-1])
            if backend:
                backend.close()
        else:
            level = logging.WARNING if faults else logging.INFO
            logger.log(level, "%s uses %s", manifest.name, mode)
            return backend
    raise BundleError(f"{manifest.name} does not run on this GPU.\n  " + "\n  ".join(faults))
