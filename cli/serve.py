"""Serve models over gRPC."""

import argparse
import logging
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError

from octavo.cli.errors import EXPECTED, CommandError
from octavo.server.config import Config, read_config
from octavo.server.logs import start_logging
from octavo.server.settings import DEFAULT_MODEL, OLD_NAMES, Settings, setting_of, variables_of

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """pydantic-settings' own flags would show Python's types, "default: None" and old names."""
    parser.epilog = (
        "Each flag has a variable, such as OCTAVO_GRPC_PORT, and a key in --config, such as "
        "grpc_port. Flags win over variables, and those over the file. "
        "OCTAVO_MODELS names the models."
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
        if name in OLD_NAMES:
            parser.add_argument(_flag(OLD_NAMES[name]), dest=name, help=argparse.SUPPRESS, **extra)
    parser.add_argument(
        "--check",
        action="store_true",
        help="check the settings, the files and the local models, and exit without serving",
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.check:
        from octavo.server.checking import check

        for line in check(read_config(read_settings(arguments))):
            print(line, flush=True)
        return
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the server is there to take it
    from octavo.server.lifecycle import serve

    run_server(arguments, serve)


def run_server(arguments: argparse.Namespace, serve: Callable[[Config], None]) -> None:
    config = read_config(read_settings(arguments))
    start_logging(config.settings.log_format, config.settings.log_level)
    try:
        serve(config)
    except EXPECTED as error:
        logger.error("%s", error)
        raise SystemExit(1) from error


def read_settings(arguments: argparse.Namespace) -> Settings:
    given = {name: getattr(arguments, name) for name in Settings.model_fields}
    try:
        return Settings(**{name: value for name, value in given.items() if value not in (None, [])})
    except ValidationError as error:
        fault = error.errors()[0]
        name = setting_of(fault)
        is_set = {variable.upper() for variable, value in os.environ.items() if value}
        variable = next((each for each in variables_of(name) if each in is_set), name)
        origin = _flag(name) if given[name] else variable
        raise CommandError(f"{origin} is {fault['input']!r}: {fault['msg']}") from error


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
