"""Exports a checkpoint once, into the user's cache folder, for `octavo serve`."""

import hashlib
import logging
import os
import shutil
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
            for leftover in cache.glob(f".{key}.*"):
                shutil.rmtree(leftover)
            logger.info("Exporting %s, which is done once", model)
            # In a process of its own, so that the server keeps none of its memory.
            source = ["--name", default_name(model), "--", str(checkpoint.folder)]
            command = [
                sys.executable,
                "-P",
                "-m",
                "octavo.cli",
                "export",
                "-o",
                str(bundle),
                *options,
            ]
            if subprocess.run([*command, *source], stdout=sys.stderr).returncode:
                raise CommandError(f"{model} could not be exported")
    return bundle
