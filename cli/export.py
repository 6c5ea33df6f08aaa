"""Export a checkpoint as a bundle that the server can load."""

import argparse
from functools import partial
from pathlib import Path
from typing import get_args

from octavo.cli.errors import CommandError
from octavo.server.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="the Hugging Face id or the folder of a checkpoint or an adapter",
    )
    add(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="FOLDER",
        help="where to write the bundle",
    )
    add(
        "--device",
        choices=["auto", "cpu", "cuda"],
        default="auto",
        help="where it will run; cuda needs no GPU here",
    )
    precisions = get_args(Settings.model_fields["precision"].annotation)
    add(
        "--precision",
        choices=precisions,
        default="auto",
        help="auto is int8 or fp16, where close to fp32; int4 is smaller, and less exact",
    )
    add("--revision", help="a branch, tag or commit on the Hub")
    add("--base-model", metavar="MODEL", help="the id or folder that a LoRA adapter is merged into")
    add("--name", help="what callers name the model (default: its id, or its folder's name)")
    add("--tokenizer", metavar="MODEL", help="take the tokenizer from this id or folder")
    add("--prefix", metavar="TEXT", help="put this before every text, such as 'summarize: '")
    add(
        "--languages",
        action="append",
        metavar="SOURCE:TARGET[=PREFIX]",
        help="a direction that it translates in, such as en:de; may be repeated",
    )
    add(
        "--check", type=Path, metavar="FILE", help="measure against fp32 on these lines of your own"
    )
    add("--max-source-tokens", type=int, metavar="N", help="the longest source of an encoder")
    add("--context-length", type=int, metavar="N", help="the longest sequence of a decoder")
    add(
        "--generation-config",
        type=Path,
        metavar="FILE",
        help="JSON, as in generation_config.json, that overrides the checkpoint's defaults",
    )


def run(arguments: argparse.Namespace) -> None:
    from octavo.engine.backends.devices import choose_device
    from octavo.export.plan import Customization, plan_bundle
    from octavo.export.report import progress_bar, summary
    from octavo.export.staging import refuse_existing
    from octavo.export.store import default_name
    from octavo.export.verify.checked_export import export_checked
    from octavo.export.verify.samples import read_lines
    from octavo.model.checkpoint import read_json
    from octavo.model.hub import locate
    from octavo.model.languages import parse_direction
    from octavo.model.opening import open_checkpoint

    output: Path = arguments.output
    refuse_existing(output)
    for name in ("max_source_tokens", "context_length"):
        if (length := getattr(arguments, name)) is not None and length < 8:
            raise CommandError(f"--{name.replace('_', '-')} must be at least 8")
    lines = read_lines(arguments.check) if arguments.check else []
    customization = Customization(
        tokenizer=locate(arguments.tokenizer, weights=False) if arguments.tokenizer else None,
        prefix=arguments.prefix,
        languages=[parse_direction(each) for each in arguments.languages or ()],
        name=arguments.name or default_name(arguments.model),
        max_source_tokens=arguments.max_source_tokens,
        context_length=arguments.context_length,
        generation_config=read_json(arguments.generation_config)
        if arguments.generation_config
        else {},
    )
    device = choose_device(arguments.device, arguments.precision)
    vet = partial(plan_bundle, given=customization)
    checkpoint = open_checkpoint(arguments.model, vet, arguments.revision, arguments.base_model)

    with progress_bar() as report:
        result = export_checked(
            checkpoint, output, arguments.precision, customization, device, lines, report
        )
    measured_on = f"{len(lines)} lines of {arguments.check.name}" if arguments.check else ""
    print(summary(checkpoint, output, result, measured_on))
