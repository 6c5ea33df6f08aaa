"""The stand-in for a GPU under --emulated. As a program, it is `octavo` on that stand-in."""

from gpu_check.driving import Watching
from octavo.cli.main import main
from octavo.engine.backends import devices
from octavo.engine.backends.cuda.generator import CudaGenerator
from support.emulation import StrictGpu


class WatchedStandIn(Watching, StrictGpu):
    name = "emulated"
    has_bf16 = True

    def memory(self):
        """Little, since every emulated step copies the whole cache."""
        return 2**25, 2**25


if __name__ == "__main__":
    devices.CudaDevice = lambda index: WatchedStandIn(True)
    CudaGenerator.warm_up = lambda self: None  # emulated, its largest step takes tens of GB
    main()
