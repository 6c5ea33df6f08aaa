"""Exports a checkpoint once, into the user's cache folder, for `octavo serve`."""

import hashlib
import logging
import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from octavo.cli.errors import CommandError
from octavo.export import EXPORTER_VERSION
from octavo.model.checkpoint import Checkpoint
from octavo.model.hub import locate

logger = logging.getLogger(__name__)


def default_name(model: str) -> str:
    """A Hub id names itself. A folder's path is nothing for callers to know."""
    folder = Path(model).expanduser()
    return folder.resolve().name if folder.is_dir() else model


def cached_bundle(model: str, device: str, precision: str) -> Path:
    checkpoint = Checkpoint(locate(model))
    options = ["--device", device, "--precision", precision]
    key = hashlib.sha256(
        repr((checkpoint.digest(), options, EXPORTER_VERSION)).encode()
    ).hexdigest()[:32]
    cache = Path(os.environ.get("OCTAVO_CACHE_DIR") or user_cache_path("octavo"))
    bundle = cache / key
    if bundle.is_dir():
        return bundle
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{key}.lock"):
        if not bundle.is_dir():
            logger.info("Exporting %s, which is done once", model)
            source = ["--name", default_name(model), "--", str(checkpoint.folder)]
            if not _export(["-o", str(bundle), *options, *source]):
                raise CommandError(f"{model} could not be exported")
    return bundle


def _export(arguments: list[str]) -> bool:
    """In a process of its own, so that the server keeps none of its memory."""
    command = [sys.executable, "-P", "-m", "octavo.cli", "export", *arguments]
    if sys.stderr.isatty():  # there it shows its progress
        return not subprocess.run(command, stdout=sys.stderr).returncode
    pipe = subprocess.PIPE
    process = subprocess.run(command, stdout=pipe, stderr=subprocess.STDOUT, errors="replace")
    for line in process.stdout.splitlines():
        logger.log(logging.ERROR if process.returncode else logging.INFO, "%s", line)
    return not process.returncode
