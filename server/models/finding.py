"""Finds the bundle of each model that the settings name, and has it exported where needed."""

import re
from pathlib import Path

from octavo.engine.backends.devices import choose_device, find_gpu
from octavo.export.store import BundleStore, default_name
from octavo.model.manifest import is_bundle, read_manifest
from octavo.server.errors import StartError
from octavo.server.settings import Settings

_NAMED = re.compile(r"([\w.:-]+)=(.+)")


def find_bundles(settings: Settings, store: BundleStore) -> dict[str, Path]:
    """Each model's folder, by its name."""
    for device in settings.devices if settings.device.startswith("cuda") else ():
        find_gpu(device)  # fails before anything is downloaded
    bundles: dict[str, Path] = {}
    for entry in settings.models:
        named = _NAMED.fullmatch(entry)
        name, model = named.groups() if named else (None, entry)
        own_name, folder = _find(model, settings, store)
        if (name := name or own_name) in bundles:
            raise StartError(f"Two models are called {name}. Name them: NAME=MODEL.")
        bundles[name] = folder
    return bundles


def _find(model: str, settings: Settings, store: BundleStore) -> tuple[str, Path]:
    folder, precision = Path(model).expanduser(), settings.precision
    if not is_bundle(folder):
        device = choose_device(settings.device, precision)
        return default_name(model), store.bundle_of(model, device, precision)
    manifest, kind = read_manifest(folder), settings.device.partition(":")[0]
    if kind not in ("auto", manifest.device) or precision not in ("auto", manifest.precision):
        raise StartError(
            f"{model} is an {manifest.precision} bundle for {manifest.device}. Export its "
            "checkpoint again for another --device or --precision."
        )
    return manifest.name, folder
