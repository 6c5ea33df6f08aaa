"""Finds a model's bundle, or the export that will make it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from octavo.engine.backends.devices import choose_device, find_gpu
from octavo.export.store import BundleStore, Export, default_name
from octavo.model.manifest import is_bundle, read_manifest
from octavo.server.errors import StartError
from octavo.server.settings import ModelSettings, Settings

_NAMED = re.compile(r"([\w.:-]+)=(.+)")


def models_of(settings: Settings) -> dict[str, ModelSettings]:
    """Those that flags or variables give, by their names."""
    models: dict[str, ModelSettings] = {}
    for entry in settings.models:
        named = _NAMED.fullmatch(entry)
        name, model = named.groups() if named else (None, entry)
        if not name:
            folder = Path(model).expanduser()
            name = read_manifest(folder).name if is_bundle(folder) else default_name(model)
        if name in models:
            raise StartError(f"Two models are called {name}. Name them: NAME=MODEL.")
        models[name] = ModelSettings.of(model, settings)
    return models


def find(own: ModelSettings, store: BundleStore) -> Path | Export:
    for device in own.devices if own.device.startswith("cuda") else ():
        find_gpu(device)  # fails before anything is downloaded
    if folder := given_bundle(own):
        return folder
    device = choose_device(own.device, own.precision)
    return store.fetch(own.model, device, own.precision, own.revision)


def given_bundle(own: ModelSettings) -> Path | None:
    """With no link in its path, so that a replica can start from it after the link has moved."""
    if not is_bundle(folder := Path(own.model).expanduser()):
        return None
    manifest, kind = read_manifest(folder), own.device.partition(":")[0]
    if kind not in ("auto", manifest.device) or own.precision not in ("auto", manifest.precision):
        raise StartError(
            f"{own.model} is an {manifest.precision} bundle for {manifest.device}. Export its "
            "checkpoint again for another --device or --precision."
        )
    if own.revision:
        raise StartError(f"revision applies to Hub ids, and {own.model} is a bundle")
    return folder.resolve()


def stamp_of(own: ModelSettings) -> object:
    """It changes when a folder's files are replaced. None where there is no folder."""
    with suppress(OSError), os.scandir(Path(own.model).expanduser()) as entries:
        files = ((entry.name, entry.stat()) for entry in entries if entry.is_file())
        return {name: (each.st_ino, each.st_size, each.st_mtime_ns) for name, each in files} or None
    return None
