"""List the models of a running server."""

import argparse
import dataclasses
import json
from collections import defaultdict
from typing import TYPE_CHECKING

from octavo.cli.calling import add_server_arguments, connect, show

if TYPE_CHECKING:
    from octavo.client import ModelInfo

_HEADER = "NAME", "TASKS", "DEVICE", "PRECISION", "MAX INPUT", "CONTEXT", "LANGUAGES"
_MOST_LANGUAGES, _MOST_SOURCES = 6, 2  # that are spelled out


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print all that is known, as JSON")
    add_server_arguments(parser, runs_a_model=False)


def run(arguments: argparse.Namespace) -> None:
    with connect(arguments) as client:
        models = client.list_models(timeout=arguments.timeout)
    if arguments.json:
        print(json.dumps([*map(dataclasses.asdict, models)], indent=2))
        return
    rows = [_HEADER, *map(_row, models)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(map(str.ljust, row, widths)).rstrip(), end="\n")


def _row(model: "ModelInfo") -> tuple[str, ...]:
    context = model.context_length if model.kind != "encoder-only" else "-"
    limits = str(model.max_input_tokens), str(context)
    languages = brief_languages(model.languages, model.any_pair_of)
    if model.spoken_languages:
        languages = _listed(model.spoken_languages)
    return model.name, ",".join(model.tasks), model.device, model.precision, *limits, languages


def brief_languages(directions: list[tuple[str, str]], any_pair_of: list[str]) -> str:
    if any_pair_of:
        return f"any pair of {_listed(any_pair_of)}"
    targets = defaultdict(list)
    for source, target in directions:
        targets[source or "any"].append(target)
    if len(targets) > _MOST_SOURCES:
        return f"{len(directions)} pairs"
    return "; ".join(f"{source} to {_listed(each)}" for source, each in targets.items()) or "-"


def _listed(codes: list[str]) -> str:
    return ", ".join(codes) if len(codes) <= _MOST_LANGUAGES else f"{len(codes)} languages"
