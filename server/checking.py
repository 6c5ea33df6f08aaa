"""Checks what a server would start with, and neither listens, downloads nor loads."""

from collections.abc import Iterator

from octavo.engine.backends.devices import choose_device
from octavo.export.store import vet
from octavo.model.bundle import Bundle
from octavo.server.config import Config
from octavo.server.errors import LOAD_FAULTS, StartError
from octavo.server.models.defaults import with_defaults
from octavo.server.models.finding import given_bundle, models_of
from octavo.server.models.placement import place
from octavo.server.reloading import read_keys, warn_of_overrides
from octavo.server.settings import ModelSettings
from octavo.server.transports.http.server import check_http_settings
from octavo.server.transports.tls import read_tls


def check(config: Config) -> Iterator[str]:
    """A line for each thing that is in order. It ends by raising the faults of all models."""
    settings, faults = config.settings, []
    warn_of_overrides(config)
    check_http_settings(settings)
    models = config.models or models_of(settings)
    if keys := read_keys(settings):
        yield f"API keys: {keys.summary}"
        keys.warn_of_unserved(models)
    if read_tls(settings):
        yield f"Certificate: {settings.tls_cert}"
    for name, own in models.items():
        try:
            yield f"{name}: {_check_model(own)}"
        except LOAD_FAULTS as error:
            faults.append(f"{name}: {error}")
    if faults:
        raise StartError("\n".join(faults))


def _check_model(own: ModelSettings) -> str:
    if folder := given_bundle(own):
        manifest = with_defaults(Bundle(folder).manifest, own.generation)
        place(manifest, own, usual_count=1, threads=None)
        return f"a whole {manifest.precision} bundle for {manifest.device}, {manifest.digest}"
    if own.device != "auto":
        choose_device(own.device, own.precision)
    if vet(own.model, own.revision):
        return "a checkpoint, which will be exported"
    return f"{own.model} is taken for a Hugging Face id, and was not looked up"
