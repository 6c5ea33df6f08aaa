"""Draw what a served model attends to, as a page or a picture."""

import argparse
from pathlib import Path

from octavo.cli.calling import add_server_arguments, connect
from octavo.cli.errors import CommandError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("text", metavar="TEXT", help="the prompt, with any prefix that the model needs")
    about = "an .html page with every map, or a .png with the mean of each kind"
    add("-o", "--output", required=True, type=Path, metavar="FILE", help=about)
    add("--target", metavar="TEXT", help="an encoder-decoder's output (default: its own)")
    kinds = ["encoder", "decoder", "cross"]
    add("--kinds", nargs="+", choices=kinds, default=[], help="default: all that the model has")
    about = "from 0, or from the end if negative (default: all)"
    for name in ("--layers", "--heads"):
        add(name, nargs="+", type=int, default=[], metavar="N", help=about)
    add_server_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    output: Path = arguments.output
    is_picture = output.suffix.lower() == ".png"
    if is_picture:
        try:
            from octavo.cli.attention_picture import render_picture
        except ModuleNotFoundError as error:
            raise CommandError("A PNG needs Octavo's [plot] extra. A page does not.") from error
    elif output.suffix.lower() not in (".html", ".htm"):
        raise CommandError(f"{output} must end in .html or .png")
    names = "target", "kinds", "layers", "heads", "model", "timeout", "priority"
    with connect(arguments) as client:
        attention = client.attention(arguments.text, **{n: getattr(arguments, n) for n in names})
    if is_picture:
        output.write_bytes(render_picture(attention))
    else:
        from octavo.cli.attention_page import render_page

        output.write_text(render_page(attention, arguments.text), encoding="utf-8")
    print(f"Wrote {output}, from {len(attention.maps)} maps.")
