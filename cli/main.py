"""Parses the command line, runs a command, and turns known failures into one message."""

import argparse
import logging
import os
import signal
import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import NoReturn

from octavo.cli import (
    attention,
    batch,
    bench,
    chat,
    doctor,
    export,
    generate,
    models,
    serve,
    train,
    transcribe,
    translate,
)
from octavo.cli.errors import EXPECTED

# Each imports what it needs when it runs, so that serving never loads the exporter.
_COMMANDS = {
    "serve": serve,
    "export": export,
    "generate": generate,
    "chat": chat,
    "translate": translate,
    "transcribe": transcribe,
    "attention": attention,
    "batch": batch,
    "models": models,
    "bench": bench,
    "train": train,
    "doctor": doctor,
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="octavo", description="An inference server for Transformers."
    )
    parser.add_argument("--version", action="version", version=version("octavo"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        about = command.__doc__
        command.add_arguments(
            commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        )
    return parser


def main() -> NoReturn:
    arguments = make_parser().parse_args()
    if isinstance(sys.stdout, TextIOWrapper):  # it is None when closed
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)  # in any locale
    # These libraries' own thread pools would compete with the kernels'.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("octavo").setLevel(logging.INFO)
    # Unwinding removes what a command had half made.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _COMMANDS[arguments.command].run(arguments)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)  # a normal exit would flush into the closed pipe again
    except EXPECTED as error:
        sys.exit(f"octavo: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    sys.exit(0)
