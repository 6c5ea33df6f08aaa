"""The stand-in for a GPU under --emulated. As a program, it is `octavo` or a replica on that."""

import sys

from gpu_check.driving import Watching
from octavo.cli.main import main
from octavo.engine.backends import devices
from octavo.engine.backends.cuda.generator import CudaGenerator
from octavo.server.models.replicas import process, remote
from support.emulation import StrictGpu


class WatchedStandIn(Watching, StrictGpu):
    name = "emulated"
    has_bf16 = True

    def memory(self):
        """Little, since every emulated step copies the whole cache."""
        return 2**25, 2**25


if __name__ == "__main__":
    devices.CudaDevice = lambda index, has_context: WatchedStandIn(True)
    CudaGenerator.warm_up = lambda self: None  # emulated, its largest step takes tens of GB
    remote.PROGRAM = "gpu_check.emulated"
    (main if sys.argv[1:] else process.main)()
