"""Serve models over gRPC."""

import argparse
import logging
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from octavo.cli.errors import EXPECTED, CommandError
from octavo.model.manifest import is_bundle, read_manifest
from octavo.server.settings import DEFAULT_MODEL, Settings
from octavo.server.telemetry.logs import start_logging

logger = logging.getLogger(__name__)

_NAMED = re.compile(r"([\w.:-]+)=(.+)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each flag has a variable, such as OCTAVO_GRPC_PORT. OCTAVO_MODELS names the models."
    )
    for name, field in Settings.model_fields.items():
        if name == "models":
            about = f"{field.description} (default: {DEFAULT_MODEL})"
            parser.add_argument(name, nargs="*", metavar="[NAME=]MODEL", help=about)
            continue
        extra: dict[str, Any] = {}
        if field.annotation is bool:
            extra["action"] = argparse.BooleanOptionalAction
        elif get_origin(field.annotation) is Literal:
            extra["choices"] = get_args(field.annotation)
        elif field.annotation == Path | None:
            extra["metavar"] = "FILE"
        default = "" if field.default is None else f" (default: {field.default})"
        parser.add_argument(_flag(name), help=f"{field.description}{default}", **extra)


def run(arguments: argparse.Namespace) -> None:
    from octavo.server.lifecycle import serve

    settings = _read_settings(arguments)
    start_logging(settings.log_format, settings.log_level)
    try:
        serve(settings, lambda: _find_bundles(settings))
    except EXPECTED as error:
        logger.error("%s", error)
        raise SystemExit(1) from error


def _read_settings(arguments: argparse.Namespace) -> Settings:
    given = {name: getattr(arguments, name) for name in Settings.model_fields}
    try:
        return Settings(**{name: value for name, value in given.items() if value not in (None, [])})
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        origin = _flag(name) if given[name] else f"OCTAVO_{name.upper()}"
        raise CommandError(f"{origin} is {fault['input']!r}: {fault['msg']}") from error


def _find_bundles(settings: Settings) -> dict[str, Path]:
    from octavo.engine.backends.devices import choose_device, open_gpu

    if settings.device.startswith("cuda"):
        open_gpu(settings.device)  # fails before anything is downloaded
    bundles: dict[str, Path] = {}
    for entry in settings.models:
        named = _NAMED.fullmatch(entry)
        name, model = named.groups() if named else (None, entry)
        folder = Path(model).expanduser()
        if is_bundle(folder):
            manifest = read_manifest(folder)
            name = name or manifest.name
            kind = settings.device.partition(":")[0]
            if kind not in ("auto", manifest.device) or settings.precision not in (
                "auto",
                manifest.precision,
            ):
                raise CommandError(
                    f"{model} is an {manifest.precision} bundle for {manifest.device}. Export its "
                    "checkpoint again for another --device or --precision."
                )
        else:
            from octavo.export.store import cached_bundle, default_name

            device = choose_device(settings.device, settings.precision)
            name, folder = (
                name or default_name(model),
                cached_bundle(model, device, settings.precision),
            )
        if name in bundles:
            raise CommandError(f"Two models are called {name}. Name them: NAME=MODEL.")
        bundles[name] = folder
    return bundles


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
