"""The bundles that `octavo serve` has exported. Each is made once, in the user's cache folder."""

import hashlib
import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from octavo.export import EXPORTER_VERSION
from octavo.export.errors import MEMORY_REMEDY, ExportError
from octavo.export.staging import staging_for
from octavo.model.manifest import FORMAT

logger = logging.getLogger(__name__)


def default_name(model: str) -> str:
    """A Hub id names itself. A folder's path is nothing for callers to know."""
    folder = Path(model).expanduser()
    return folder.resolve().name if folder.is_dir() else model


class BundleStore:
    def __init__(self) -> None:
        self._busy = threading.Lock()  # while it downloads, or starts an export
        self._is_closed = False
        self._export: subprocess.Popen[str] | None = None

    def bundle_of(self, model: str, device: str, precision: str) -> Path:
        # A server that is given only bundles never loads these.
        from octavo.export.plan import Customization, plan_bundle
        from octavo.model.opening import open_checkpoint

        with self._busy:
            checkpoint = open_checkpoint(model, partial(plan_bundle, given=Customization(model)))
        cache = Path(os.environ.get("OCTAVO_CACHE_DIR") or user_cache_path("octavo"))
        folders_by = partial(_folders, cache, checkpoint.digest(), device, precision)
        folders = folders_by(EXPORTER_VERSION)
        try:
            return self._export_once(model, checkpoint.folders, folders, device, precision)
        except ExportError as error:
            earlier = (each for version in range(EXPORTER_VERSION) for each in folders_by(version))
            if self._is_closed or not (found := [*filter(os.path.isdir, earlier)]):
                raise
            logger.warning("Serving an earlier release's export. %s", error)
            return found[-1]

    def _export_once(
        self, model: str, checkpoint: list[Path], folders: list[Path], device: str, precision: str
    ) -> Path:
        bundle, cache = folders[-1], folders[-1].parent
        try:
            if found := [folder for folder in folders if folder.is_dir()]:
                return found[-1]
            cache.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folders[0].with_suffix(".lock")).acquire()
        except OSError as error:
            raise ExportError(
                f"{model} must be exported, and the cache folder {cache} cannot be written: "
                f"{error.strerror}. Set OCTAVO_CACHE_DIR to a folder that can, or serve a bundle "
                "that `octavo export` has made."
            ) from error
        with lock:
            if not bundle.is_dir():
                logger.info("Exporting %s, which is done once", model)
                if code := self._run(bundle, default_name(model), device, precision, *checkpoint):
                    if not self._is_closed:  # or the server may exit halfway through this
                        with suppress(ExportError), staging_for(bundle):
                            pass  # it clears what a killed process left
                    raise ExportError(f"{model} could not be exported{_cause(code)}")
        return bundle

    def close(self) -> None:
        """Stops another thread's export, and waits for its download. Neither leaves a part."""
        with self._busy:
            self._is_closed = True
        if self._export:
            self._export.terminate()
            self._export.wait()

    def _run(self, *arguments: str | Path) -> int:
        """Its exit code. It is a process of its own, so the server keeps none of its memory."""
        command = [sys.executable, "-P", "-m", f"{__name__}_process", *arguments]
        on_terminal = sys.stderr.isatty()  # there it shows its progress
        with self._busy:
            if self._is_closed:
                return -signal.SIGTERM
            self._export = process = subprocess.Popen(
                command,
                stdout=sys.stderr if on_terminal else subprocess.PIPE,
                stderr=None if on_terminal else subprocess.STDOUT,
                errors="replace",
            )
        output, _ = process.communicate()
        for line in (output or "").splitlines():
            logger.log(logging.ERROR if process.returncode else logging.INFO, "%s", line)
        return process.returncode


def _folders(cache: Path, digest: str, device: str, precision: str, exporter: int) -> list[Path]:
    """Where that exporter's bundle may be, by format.

    Earlier formats are served as they are. A new one gets a folder of its own, or a release that is
    rolled back to would find a bundle that it cannot read.
    """
    # Every release has made its keys so. Another form would export all bundles again.
    depends_on = repr((digest, ["--device", device, "--precision", precision], exporter))
    key = hashlib.sha256(depends_on.encode()).hexdigest()[:32]
    return [cache / key, *(cache / f"{key}-{number}" for number in range(2, FORMAT + 1))]


def _cause(code: int) -> str:
    """Empty where the process has given the cause itself."""
    if code == -signal.SIGKILL:
        return f": its process was killed, most likely for lack of memory. {MEMORY_REMEDY}"
    if code < 0 or code - 128 in (signal.SIGINT, signal.SIGTERM):
        name = signal.strsignal(abs(code) % 128)
        return f": its process was ended by a signal ({name}). Start the server again."
    return ""
