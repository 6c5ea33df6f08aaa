"""Makes one of the store's bundles: BUNDLE NAME DEVICE PRECISION [ADAPTER] CHECKPOINT."""

import logging
import signal
import sys
from pathlib import Path
from typing import Any

from octavo.engine.backends.errors import DeviceError
from octavo.export.errors import ExportError
from octavo.export.plan import Customization
from octavo.export.report import progress_bar, summary
from octavo.export.verify.checked_export import export_checked
from octavo.model.errors import BundleError, CheckpointError
from octavo.model.opening import checkpoint_in


def main(target: str, name: str, device: Any, precision: Any, *folders: str) -> None:
    logging.basicConfig(format="%(levelname)s %(message)s")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _unwind)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # which asks the server to reload
    try:
        checkpoint = checkpoint_in([*map(Path, folders)])
        with progress_bar() as report:
            result = export_checked(
                checkpoint, Path(target), precision, Customization(name), device, report=report
            )
    except (BundleError, CheckpointError, DeviceError, ExportError, OSError) as error:
        sys.exit(f"octavo: {error}")
    print(summary(checkpoint, Path(target), result))


def _unwind(number: int, _: object) -> None:
    """Ctrl-C comes twice, from the terminal and from the server. One must not stop the clean-up."""
    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


if __name__ == "__main__":
    main(*sys.argv[1:])
