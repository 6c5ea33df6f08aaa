"""What the commands that call a server share."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from octavo.cli.errors import CommandError
from octavo.proto.v1.options import OPTION_FIELDS

if TYPE_CHECKING:
    from octavo.client import CallWarning, Client, Tls

# Every other generation option has a flag.
_CLIENTS_ONLY = {
    *("num_return_sequences", "logprobs", "top_logprobs"),
    *("early_stopping", "ignore_eos", "skip_special_tokens"),
    *("logit_bias", "stop_token_ids", "echo"),
}
_NOT_FOR_SENTENCES = {"stop", "json_schema", "regex", "choices", "truncate", "target_prefix"}
_FLAGS = {name: each for name, each in OPTION_FIELDS.items() if name not in _CLIENTS_ONLY}
_SINGULARS = {"choices": "choice"}
_METAVARS: dict[object, str] = {
    int: "N",
    float: "X",
    str: "TEXT",
    "json_schema": "JSON",
    "regex": "PATTERN",
}


def add_call_arguments(parser: argparse.ArgumentParser) -> None:
    add_server_arguments(parser)
    add_option_arguments(parser)


def add_server_arguments(
    parser: argparse.ArgumentParser, priority: str | None = None, runs_a_model: bool = True
) -> None:
    add = parser.add_argument_group("the server").add_argument
    server = os.environ.get("OCTAVO_SERVER") or "127.0.0.1:50051"
    add("--server", default=server, help="its address (default: OCTAVO_SERVER or 127.0.0.1:50051)")
    add("--timeout", type=float, metavar="SECONDS", help="for each call")
    if runs_a_model:
        add("--model", help="needed where the server has several")
        about = f"its share of a busy server (default: {priority or 'normal'})"
        add("--priority", choices=["low", "normal", "high"], default=priority, help=about)
    key = os.environ.get("OCTAVO_API_KEY")
    add("--api-key", default=key, metavar="KEY", help="default: OCTAVO_API_KEY, which is safer")
    add("--tls", action="store_true", help="use TLS, as the next three also do")
    add("--tls-ca", metavar="FILE", help="trust the authorities in this PEM file")
    add("--tls-cert", metavar="FILE", help="this client's certificate, for mutual TLS")
    add("--tls-key", metavar="FILE", help="the key of that certificate")


def add_wait_argument(parser: argparse.ArgumentParser) -> None:
    about = "how long to wait for a server that goes away (default: 300)"
    parser.add_argument("--wait", type=float, default=300, metavar="SECONDS", help=about)


def add_language_arguments(add: Callable[..., object]) -> None:
    add("--target", metavar="LANGUAGE", help="such as de; needed where the model has several")
    add("--source", metavar="LANGUAGE", help="needed where several lead to that target")


def up_to(most: int, kind: Callable[[str], float] = float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"must be above 0 and at most {most}")
        return value

    return number


def add_option_arguments(parser: argparse.ArgumentParser, for_sentences: bool = False) -> None:
    add = parser.add_argument_group("each sentence" if for_sentences else "generation").add_argument
    for name, (kind, is_repeated, about) in _FLAGS.items():
        if for_sentences and name in _NOT_FOR_SENTENCES:
            continue
        flag = "--" + _SINGULARS.get(name, name).replace("_", "-")
        summary = about.removesuffix(".").partition(". ")[0].replace("%", "%%")
        about = summary[0].lower() + summary[1:]
        if kind is bool:
            add(flag, action="store_true", help=about)
            continue
        add(
            flag,
            dest=name,
            action="append" if is_repeated else "store",
            type=kind,
            metavar=_METAVARS.get(name) or _METAVARS[kind],
            help=f"{about}; may be repeated" if is_repeated else about,
        )


def call_options(arguments: argparse.Namespace) -> dict[str, Any]:
    names = *_FLAGS, "model", "timeout", "priority"
    return {name: getattr(arguments, name, None) for name in names}


def read_tls(arguments: argparse.Namespace) -> "bool | Tls":
    from octavo.client import Tls

    files = Tls(ca=arguments.tls_ca, cert=arguments.tls_cert, key=arguments.tls_key)
    return bool(arguments.tls) if files == Tls() else files


def open_client(arguments: argparse.Namespace) -> "Client":
    from octavo.client import Client

    return Client(arguments.server, api_key=arguments.api_key, tls=read_tls(arguments))


@contextmanager
def connect(arguments: argparse.Namespace) -> Iterator["Client"]:
    with explaining_failures(arguments), open_client(arguments) as client:
        yield client


@contextmanager
def explaining_failures(arguments: argparse.Namespace) -> Iterator[None]:
    import grpc

    try:
        yield
    except ValueError as error:  # text that is not UTF-8, or a number too large for the wire
        raise CommandError(str(error)) from error
    except grpc.RpcError as error:
        # A refusal of ours has details in its trailers; a failure to connect has none.
        if error.code() is grpc.StatusCode.UNAVAILABLE and not error.trailing_metadata():
            raise CommandError(
                f"No server answers at {arguments.server}. Start one with `octavo serve`, "
                f"give its address as --server, or check the --tls flags. ({error.details()})"
            ) from error
        raise CommandError(printable(f"{error.code().name}: {error.details()}")) from error


def show(text: str, end: str = "") -> None:
    print(printable(text), end=end, flush=True)


def show_warnings(warnings: Iterable["CallWarning"]) -> None:
    for each in warnings:
        print(printable(f"Warning: {each.message} [{each.kind}]"), file=sys.stderr)


def printable(text: str) -> str:
    """A server's text, without the control characters that would drive a terminal."""
    return text.translate(_CONTROLS)


_CONTROLS = {
    code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"
}
