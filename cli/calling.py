"""What the commands that call a server share."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from octavo.cli.errors import CommandError

if TYPE_CHECKING:
    from octavo.client import Client

_OPTIONS: dict[str, tuple[type, str]] = {
    "max_tokens": (int, "the most new tokens"),
    "min_tokens": (int, "the fewest new tokens"),
    "temperature": (float, "0 turns sampling off"),
    "top_k": (int, "sample from this many of the best tokens"),
    "top_p": (float, "sample from the best tokens that have this much probability"),
    "seed": (int, "makes sampling repeatable"),
    "repetition_penalty": (float, "above 1 discourages repeats"),
    "no_repeat_ngram_size": (int, "no run of this many tokens occurs twice"),
    "num_beams": (int, "search with this many beams"),
    "length_penalty": (float, "higher favours longer beams"),
}


def add_call_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    server = os.environ.get("OCTAVO_SERVER") or "127.0.0.1:50051"
    add("--server", default=server, help="its address (default: OCTAVO_SERVER or 127.0.0.1:50051)")
    add("--model", help="needed where the server has several")
    add("--timeout", type=float, metavar="SECONDS", help="for each call")
    for name, (kind, about) in _OPTIONS.items():
        add(
            "--" + name.replace("_", "-"),
            type=kind,
            metavar="N" if kind is int else "X",
            help=about,
        )
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    add("--truncate", action="store_true", help="cut input that is too long")


def call_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(arguments, name)
        for name in (*_OPTIONS, "stop", "truncate", "model", "timeout")
    }


@contextmanager
def connect(arguments: argparse.Namespace) -> Iterator["Client"]:
    import grpc

    from octavo.client import Client

    try:
        with Client(arguments.server) as client:
            yield client
    except ValueError as error:  # text that is not UTF-8, or a number too large for the wire
        raise CommandError(str(error)) from error
    except grpc.RpcError as error:
        # A refusal of ours has details in its trailers; a failure to connect has none.
        if error.code() is grpc.StatusCode.UNAVAILABLE and not error.trailing_metadata():
            raise CommandError(
                f"No server answers at {arguments.server}. Start one with `octavo serve`, "
                f"or give its address as --server. ({error.details()})"
            ) from error
        raise CommandError(f"{error.code().name}: {error.details()}") from error


def show(text: str, end: str = "") -> None:
    """Prints a model's text without the control characters that would drive a terminal."""
    print(text.translate(_CONTROLS), end=end, flush=True)


_CONTROLS = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}
