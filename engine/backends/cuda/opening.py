"""Opens a CUDA bundle in the fastest execution mode that gives the right answers on this GPU."""

import logging

from octavo.engine.backends.cuda.backend import CudaBackend
from octavo.engine.backends.cuda.device import Gpu
from octavo.engine.backends.cuda.encoder import CudaEncoder
from octavo.engine.backends.cuda.generator import CudaGenerator
from octavo.engine.backends.cuda.modes import STANDARD, Mode, modes_of
from octavo.engine.backends.cuda.self_test import pages_needed, run_self_test
from octavo.engine.backends.errors import DeviceError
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
            if manifest.cache:
                backend.reserve(pages_needed(manifest))
                run_self_test(backend, bundle)
            backend.warm_up()
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            faults.append(f"{mode}: {error}")
            logger.warning("%s cannot use %s", manifest.name, faults[-1])
            if not _still_works(device):
                faults.append(
                    "That left CUDA unusable in this process, so no other mode was tried."
                )
                break
            if backend:
                backend.close()
        else:
            level = logging.WARNING if faults else logging.INFO
            logger.log(level, "%s uses %s", manifest.name, mode)
            return backend
    raise BundleError(f"{manifest.name} does not run on this GPU.\n  " + "\n  ".join(faults))


def _still_works(device: Gpu) -> bool:
    """After a kernel has touched an illegal address, every call in the process fails."""
    try:
        device.wait()
    except DeviceError:
        return False
    return True
