"""Export a checkpoint as a bundle that the server can load."""

import argparse
from pathlib import Path
from typing import get_args

from octavo.cli.errors import CommandError
from octavo.server.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face id or a checkpoint folder")
    add(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="FOLDER",
        help="where to write the bundle",
    )
    for name, about in (
        ("device", "where the bundle will run"),
        ("precision", "auto is int8 where that stays close to fp32"),
    ):
        choices = get_args(Settings.model_fields[name].annotation)
        add(f"--{name}", choices=choices, default="auto", help=f"{about} (default: auto)")
    add("--revision", help="a branch, tag or commit on the Hub")
    add("--name", help="what callers name the model (default: its id, or its folder's name)")
    add("--max-source-tokens", type=int, metavar="N", help="the longest source of an encoder")
    add(
        "--generation-config",
        type=Path,
        metavar="FILE",
        help="JSON, as in generation_config.json, that overrides the checkpoint's defaults",
    )


def run(arguments: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.filesize import decimal
    from rich.progress import Progress

    from octavo.cli.checked_export import MOST_DIVERGENCE, export_checked
    from octavo.cli.export_cache import default_name
    from octavo.export.bundle import Customization
    from octavo.model.checkpoint import Checkpoint, read_json
    from octavo.model.hub import locate

    output: Path = arguments.output
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise CommandError(f"{output} already exists. Remove it, or choose another folder.")
    if arguments.max_source_tokens is not None and arguments.max_source_tokens < 8:
        raise CommandError("--max-source-tokens must be at least 8")
    customization = Customization(
        name=arguments.name or default_name(arguments.model),
        max_source_tokens=arguments.max_source_tokens,
        generation_config=read_json(arguments.generation_config)
        if arguments.generation_config
        else {},
    )
    checkpoint = Checkpoint(locate(arguments.model, arguments.revision))

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        manifest, divergence = export_checked(
            checkpoint,
            output,
            arguments.precision,
            customization,
            lambda stage, share: bar.update(task, description=stage, completed=share),
        )
    if divergence >= MOST_DIVERGENCE:
        outcome = (
            "so the bundle is fp32, which is slower"
            if manifest.precision == "fp32"
            else "so check its answers"
        )
        console.print(
            f"Warning: at int8 the mean KL divergence from fp32 is {divergence:.3f}, "
            f"above {MOST_DIVERGENCE}, {outcome}.",
            style="yellow",
        )
    size = decimal(sum(manifest.file_sizes.values()))
    print(f"Exported {manifest.name} to {output}")
    print(f"  {manifest.precision} for {manifest.device}, {size}")
    print(f"  mean KL divergence from fp32: {manifest.divergence:.4f}")
