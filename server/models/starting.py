"""Brings up the models that flags name, for a server or a LocalClient."""

import logging
from functools import partial

from octavo.engine.backends.cpu.library import library_path, resolve_kernels
from octavo.export.store import BundleStore
from octavo.server.models.background import in_background
from octavo.server.models.finding import models_of
from octavo.server.models.registry import LoadFailedError, Registry
from octavo.server.settings import Settings

logger = logging.getLogger(__name__)


def check_kernels(settings: Settings) -> None:
    """For before anything is downloaded."""
    resolve_kernels(settings.kernels)
    if not library_path():
        logger.warning(
            "The operator library was not built, so models run several times slower. "
            "Install a C++ compiler and reinstall Octavo."
        )


async def load_models(registry: Registry, settings: Settings, store: BundleStore) -> None:
    """It raises the first fault of any."""
    check_kernels(settings)
    wanted = await in_background(partial(models_of, settings))
    try:
        versions, _ = await registry.load(wanted, store, together=True)
    except LoadFailedError as failure:
        raise failure.cause from failure.cause.__cause__
    registry.serve(versions)
