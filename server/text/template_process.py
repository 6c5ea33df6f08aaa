"""Renders a chat template as transformers does, in a process of its own.

A template is code from whoever published the checkpoint. Jinja's sandbox keeps it from Python, and
the limits that this process puts on itself keep it from the server's time and memory.

Its arguments are those limits. A request is a template and its variables, and the answer is JSON
with the "text" or an "error".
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

from octavo.server.subprocesses import answer_requests


def main(seconds: float, memory: int, added_characters: int) -> None:
    def render(request: tuple[str, dict[str, Any]]) -> bytes:
        # Nothing handles this timer's signal, so it ends the process even inside a call into C.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        source, variables = request
        try:
            text = _compile(source).render(variables)
            if len(text) > len(json.dumps(variables)) + added_characters:
                _refuse(f"it adds more than {added_characters} characters")
            answer = {"text": text.encode().decode()}  # fails on half of a surrogate pair
        except MemoryError:
            answer = {"error": f"it needs more than {memory} bytes"}
        except Exception as error:
            answer = {"error": str(error)[:1000]}
        signal.setitimer(signal.ITIMER_PROF, 0)  # or the next caller could pay for this one
        return json.dumps(answer).encode()

    for kind, most in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(kind, (most, most))
    answer_requests(render)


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


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes for HTML, and sorts the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


if __name__ == "__main__":
    main(float(sys.argv[1]), *map(int, sys.argv[2:]))
