"""Finds the tool calls in a model's text, as it comes.

    Qwen, Hermes  <tool_call>{"name": "f", "arguments": {}}</tool_call>
    Llama 3       {"name": "f", "parameters": {}}, to start the answer or after <|python_tag|>
    Mistral       [TOOL_CALLS][{"name": "f", "arguments": {}}], or [TOOL_CALLS]f[ARGS]{}

Every model's text is read for all of them, and a list of calls may stand for one.
"""

import json
import re
from collections.abc import Collection, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pydantic_core import from_json

from octavo.model.errors import quoted

T = TypeVar("T")

OPEN, CLOSE = "<tool_call>", "</tool_call>"
_LLAMA = "<|python_tag|>"
_MISTRAL, _MISTRAL_ID, _MISTRAL_ARGS = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"
MARKERS = OPEN, CLOSE, _LLAMA, _MISTRAL, _MISTRAL_ID, _MISTRAL_ARGS
_THINK, _END_THINK = "<think>", "</think>"
NAME_CHARACTER = re.compile(r"[A-Za-z0-9_.:/-]")
_OUTSIDE_STRINGS = frozenset('{}[]:,"+-.0123456789eE \t\r\ntruefalsenull')
_END = ""

_Reading: TypeAlias = Generator[None, str, T]  # is sent each character in turn, and then _END


class ToolCall(NamedTuple):
    name: str
    arguments: str  # a JSON object


class Found(NamedTuple):
    text: str
    calls: list[ToolCall]
    faults: list[str]  # why what began as a call is in the text instead


class _BadCallError(Exception):
    pass


class CallReader:
    """Reads one answer. It visits each character once, so it cannot matter where the text is cut.

    A call is given when it is whole and good. All else is given as text, once it can no longer
    become a call, but for the blanks and separators between calls.
    """

    def __init__(self, names: Collection[str], is_parallel: bool = True) -> None:
        self._names, self._is_parallel = names, is_parallel
        self._has_called = False
        self._next = _END  # the character in view, which is not yet taken
        self._held: list[str] = []  # taken, and not yet known to be text or a call
        self._text: list[str] = []
        self._calls: list[ToolCall] = []
        self._faults: list[str] = []
        self._reading = self._read_answer()
        next(self._reading)

    def read(self, text: str, is_last: bool = False) -> Found:
        for character in text:
            self._reading.send(character)
        if is_last:
            self._reading.send(_END)
        found = Found("".join(self._text), self._calls, self._faults)
        self._text, self._calls, self._faults = [], [], []
        return found

    def _read_answer(self) -> _Reading[None]:
        self._next = yield
        may_be_bare = True
        while self._next != _END:
            try:
                may_be_bare = yield from self._read_part(may_be_bare)
            except _BadCallError as error:
                self._faults.append(str(error))
                may_be_bare = False
            self._text += self._held
            self._held.clear()
        yield

    def _read_part(self, may_be_bare: bool) -> _Reading[bool]:
        """Says whether it was a call. What it leaves held is text."""
        if may_be_bare:
            while self._next.isspace() or (self._has_called and self._next in (";", ",")):
                yield from self._take()
            if self._next == _END and self._has_called:
                self._held.clear()
        start = len(self._held)
        if self._next not in ("<", "[", "{"):
            yield from self._release_one()
            return False
        marker = yield from self._match(OPEN, _LLAMA, _MISTRAL, _THINK)
        if marker == _THINK:
            yield from self._pass_thoughts()
            return False
        if marker:
            return self._accept((yield from self._read_marked(marker)))
        is_bare = may_be_bare and self._held[start:] in ([], ["["])
        if is_bare and (yield from self._starts_call()):
            return self._accept((yield from self._read_json(start)), is_bare=True)
        if not self._held:
            yield from self._release_one()
        return False

    def _read_marked(self, marker: str) -> _Reading[Any]:
        yield from self._take_blanks()
        if marker == _MISTRAL and (name := (yield from self._take_name())):
            part = yield from self._match(_MISTRAL_ID, _MISTRAL_ARGS)
            if part == _MISTRAL_ID:
                yield from self._take_name()
                yield from self._match(_MISTRAL_ARGS)
            yield from self._take_blanks()
            return {"name": name, "arguments": (yield from self._read_json(len(self._held)))}
        calls = _listed((yield from self._read_json(len(self._held))))
        while marker == OPEN:
            yield from self._take_blanks()
            tag = yield from self._match(CLOSE, OPEN)
            if tag == CLOSE or (not tag and self._next == _END):
                break
            if not tag:
                raise _BadCallError(f"is not closed by {CLOSE}")
            yield from self._take_blanks()  # small models leave all but the last call open
            calls += _listed((yield from self._read_json(len(self._held))))
        return calls

    def _starts_call(self) -> _Reading[bool]:
        """With no marker, JSON is held back only while it starts as a call to a known tool does."""
        yield from self._take_blanks()
        if not (yield from self._match("{")):
            return False
        yield from self._take_blanks()
        key = yield from self._match('"name"', '"type"', '"arguments"', '"parameters"')
        if key not in ('"name"', '"type"'):
            return bool(key)
        while self._next.isspace() or self._next == ":":
            yield from self._take()
        values = self._names if key == '"name"' else ["function"]
        return bool((yield from self._match(*(f'"{value}"' for value in values))))

    def _read_json(self, start: int) -> _Reading[Any]:
        """An object or an array, which may have begun among the held characters."""
        begun = self._held[start:]
        depth, in_string, is_escaped = begun.count("[") + begun.count("{"), False, False
        if not depth and self._next not in ("{", "[", _END):
            raise _BadCallError("is not JSON")
        while True:
            character = self._next
            if character == _END:
                raise _BadCallError("is unfinished")
            if character < " " if in_string else character not in _OUTSIDE_STRINGS:
                raise _BadCallError("is not valid JSON")
            if in_string:
                in_string = is_escaped or character != '"'
                is_escaped = not is_escaped and character == "\\"
            else:
                in_string = character == '"'
                depth += (character in "{[") - (character in "}]")
            yield from self._take()
            if not depth:
                break
        try:
            return from_json("".join(self._held[start:]), allow_inf_nan=False)
        except ValueError:
            raise _BadCallError("is not valid JSON") from None

    def _accept(self, value: Any, is_bare: bool = False) -> bool:
        listed = _listed(value)
        calls = [self._checked(each, is_bare) for each in listed]
        room = len(calls) if self._is_parallel else int(not self._has_called)
        if room:
            self._calls += calls[:room]
            self._held[:] = json.dumps(listed[room:], ensure_ascii=False) if calls[room:] else ""
            self._has_called = True
        if calls[room:]:
            raise _BadCallError("follows another, and parallel_tool_calls is false")
        return True

    def _checked(self, call: Any, is_bare: bool) -> ToolCall:
        keys = call.keys() - {"name", "id", "type"} if isinstance(call, dict) else None
        is_shaped = keys in ({"arguments"}, {"parameters"}) or (keys == set() and not is_bare)
        if not is_shaped or not isinstance(name := call.get("name"), str):
            raise _BadCallError("is not a name with arguments")
        if name not in self._names:
            raise _BadCallError(f"names {quoted(name)}, which is not among the tools")
        try:
            given = call.get("arguments", call.get("parameters", {}))
            arguments = read_arguments(given) if isinstance(given, str) else given
            if isinstance(arguments, dict):
                return ToolCall(name, json.dumps(arguments, ensure_ascii=False, allow_nan=False))
        except ValueError:
            pass
        raise _BadCallError("has arguments that are not a JSON object")

    def _pass_thoughts(self) -> _Reading[None]:
        """A call that a reasoning model only thinks about is not made."""
        while self._next != _END:
            if self._next != "<":
                yield from self._release_one()
            elif (yield from self._match(_END_THINK)):
                return

    def _match(self, *texts: str) -> _Reading[str | None]:
        """Takes characters while they agree with one of these, none of which starts another."""
        length = 0
        while texts := tuple(text for text in texts if text[length] == self._next):
            yield from self._take()
            if len(texts[0]) == (length := length + 1):
                return texts[0]
        return None

    def _take_name(self) -> _Reading[str]:
        start = len(self._held)
        while NAME_CHARACTER.match(self._next):
            yield from self._take()
        return "".join(self._held[start:])

    def _take_blanks(self) -> _Reading[None]:
        while self._next.isspace():
            yield from self._take()

    def _take(self) -> _Reading[None]:
        self._held.append(self._next)
        self._next = yield

    def _release_one(self) -> _Reading[None]:
        """Gives what is held, and the character in view, as text."""
        self._text += (*self._held, self._next)
        self._held.clear()
        if self._next != _END:
            self._next = yield


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [value]


def read_arguments(text: str) -> dict[str, Any]:
    """Clients write no arguments as an empty text."""
    arguments = from_json(text.strip() or "{}", allow_inf_nan=False)
    if not isinstance(arguments, dict):
        raise ValueError("expected an object")
    return arguments
