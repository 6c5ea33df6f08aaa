"""Brings up the models that the settings name, for a server or a LocalClient."""

import asyncio
import logging

from octavo.engine.backends.cpu.library import library_path, resolve_kernels
from octavo.export.store import BundleStore
from octavo.server.models.finding import find_bundles
from octavo.server.models.registry import Registry
from octavo.server.settings import Settings

logger = logging.getLogger(__name__)


async def load_models(registry: Registry, settings: Settings, store: BundleStore) -> None:
    resolve_kernels(settings.kernels)  # fails before anything is downloaded
    if not library_path():
        logger.warning(
            "The operator library was not built, so models run several times slower. "
            "Install a C++ compiler and reinstall Octavo."
        )
    await registry.load(await asyncio.to_thread(find_bundles, settings, store))
