"""The bundles that `octavo serve` has exported. Each is made once, in the user's cache folder."""

import hashlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from octavo.export import EXPORTER_VERSION
from octavo.export.errors import MEMORY_REMEDY, ExportError
from octavo.export.staging import staging_for
from octavo.model.errors import CheckpointError
from octavo.model.manifest import FORMAT

logger = logging.getLogger(__name__)

_EXPORT_BYTES = 256 * 2**20  # beside a part of the weights
_NICENESS = 5


def default_name(model: str) -> str:
    """A Hub id names itself. A folder's path is nothing for callers to know."""
    folder = Path(model).expanduser()
    return folder.resolve().name if folder.is_dir() else model


def vet(model: str, revision: str | None) -> bool:
    """Refuses what could not be exported, as far as shows offline. True if it is a folder."""
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    from octavo.export.plan import Customization, plan_bundle
    from octavo.model.checkpoint import ADAPTER_CONFIG
    from octavo.model.opening import open_checkpoint

    if not (folder := Path(model).expanduser()).exists():
        try:
            validate_repo_id(model)
        except HFValidationError as error:
            raise CheckpointError(f"{model} is neither a folder nor a Hugging Face id") from error
        return False
    if not (folder / ADAPTER_CONFIG).is_file():  # whose base may be on the Hub
        plan = partial(plan_bundle, given=Customization(model))
        plan(open_checkpoint(model, plan, revision))
    return True


class Export(NamedTuple):
    """A checkpoint that is on this machine, and where its bundle is kept."""

    model: str
    checkpoint: list[Path]
    device: str
    precision: str
    folders_by: Callable[[int], list[Path]]  # the exporter's version
    weight_bytes: int

    @property
    def memory(self) -> int:
        """About the most that it will take, in bytes. 0 if it has been made."""
        is_made = any(folder.is_dir() for folder in self.folders_by(EXPORTER_VERSION))
        return 0 if is_made else _EXPORT_BYTES + self.weight_bytes // 4


class BundleStore:
    def __init__(self, gives_way: bool = False) -> None:
        """One that `gives_way` exports beside a server that has calls to answer."""
        self._gives_way = gives_way
        self._downloading, self._starting = threading.Lock(), threading.Lock()
        self._is_closed = False
        self._export: subprocess.Popen[str] | None = None

    def bundle_of(self, model: str, device: str, precision: str) -> Path:
        return self.make(self.fetch(model, device, precision))

    def fetch(self, model: str, device: str, precision: str, revision: str | None = None) -> Export:
        # A server that is given only bundles never loads these.
        from octavo.export.plan import Customization, plan_bundle
        from octavo.model.opening import checkpoint_in, open_checkpoint

        with self._downloading:
            plan = partial(plan_bundle, given=Customization(model))
            checkpoint = open_checkpoint(model, plan, revision)
        cache = Path(os.environ.get("OCTAVO_CACHE_DIR") or user_cache_path("octavo"))
        folders_by = partial(_folders, cache, checkpoint.digest(), device, precision)
        size = checkpoint_in(checkpoint.folders[-1:]).weight_bytes  # of an adapter's base
        return Export(model, checkpoint.folders, device, precision, folders_by, size)

    def make(self, export: Export) -> Path:
        """Its bundle, which is exported unless it has been."""
        try:
            return self._export_once(export)
        except ExportError as error:
            earlier = chain.from_iterable(map(export.folders_by, range(EXPORTER_VERSION)))
            if self._is_closed or not (found := [*filter(os.path.isdir, earlier)]):
                raise
            logger.warning("Serving an earlier release's export. %s", error)
            return found[-1]

    def _export_once(self, export: Export) -> Path:
        model, checkpoint, device, precision, *_ = export
        folders = export.folders_by(EXPORTER_VERSION)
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

    def close(self, waits_for_download: bool = True) -> None:
        """Stops another thread's export, and waits for its download. Neither leaves a part."""
        with self._starting:
            self._is_closed = True
        if self._export:
            self._export.terminate()
            self._export.wait()
        if waits_for_download:
            with self._downloading:
                pass

    def _run(self, *arguments: str | Path) -> int:
        """Its exit code. It is a process of its own, so the server keeps none of its memory."""
        command = [sys.executable, "-P", "-m", f"{__name__}_process", *arguments]
        on_terminal = sys.stderr.isatty()  # there it shows its progress
        with self._starting:
            if self._is_closed:
                return -signal.SIGTERM
            self._export = process = subprocess.Popen(
                command,
                stdout=sys.stderr if on_terminal else subprocess.PIPE,
                stderr=None if on_terminal else subprocess.STDOUT,
                errors="replace",
            )
        if self._gives_way:
            _give_way(process.pid)
        output, _ = process.communicate()
        for line in (output or "").splitlines():
            logger.log(logging.ERROR if process.returncode else logging.INFO, "%s", line)
        return process.returncode


def _give_way(pid: int) -> None:
    """It gets less of a busy core, and where memory runs out it is killed first."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS)
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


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
