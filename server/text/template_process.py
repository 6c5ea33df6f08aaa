"""Renders a chat template as transformers does, in a process of its own.

A template is code from whoever published the checkpoint. Jinja's sandbox keeps it from Python, and
the limits that this process puts on itself keep it from the server's time and memory.

It reads lines of JSON: first the template and its variables, and then one conversation a line.
It answers each conversation with a line that has its "text" or an "error".
"""

import json
import resource
import signal
import sys
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


def main() -> None:
    setup = json.loads(sys.stdin.readline())
    for kind, most in ((resource.RLIMIT_DATA, setup["bytes"]), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(kind, (most, most))
    for line in sys.stdin:
        # Nothing handles this timer's signal, so it ends the process even inside a call into C.
        signal.setitimer(signal.ITIMER_PROF, setup["seconds"])
        try:
            text = _compile(setup["template"]).render(setup["variables"], messages=json.loads(line))
            if len(text) > len(line) + setup["added_characters"]:
                _refuse(f"it adds more than {setup['added_characters']} characters")
            answer = {"text": text.encode().decode()}  # fails on half of a surrogate pair
        except MemoryError:
            answer = {"error": f"it needs more than {setup['bytes']} bytes"}
        except Exception as error:
            answer = {"error": str(error)[:1000]}
        print(json.dumps(answer), flush=True)


@cache
def _compile(source: str) -> Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return sandbox.from_string(source)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's turns for training, and renders as its content."""

    tags = {"generation"}  # noqa: RUF012  (Jinja's own declaration)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **style: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **style)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


if __name__ == "__main__":
    main()
