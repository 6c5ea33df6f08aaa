"""Renders a conversation with a checkpoint's chat template, as transformers does."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: Sequence[Mapping[str, str]]  # each with a role and a content


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._source = source
        self._special_tokens = special_tokens

    def render(self, conversation: Conversation) -> str:
        """Raises TemplateError where the template refuses the messages, or is broken."""
        try:
            return self._template.render(
                self._special_tokens,
                messages=conversation.messages,
                add_generation_prompt=True,
                tools=None,
                documents=None,
            )
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise TemplateError(str(error)) from error

    @cached_property
    def _template(self) -> Template:
        # A template is code from whoever published the checkpoint.
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals["raise_exception"] = _refuse
        sandbox.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
        return sandbox.from_string(self._source)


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
