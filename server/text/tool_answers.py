"""Splits a sequence's pieces into the text for the caller and the calls to its tools."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tokenizers import Tokenizer

from octavo.model.errors import quoted
from octavo.server.text.offsets import TokenOffsets
from octavo.server.text.spelling import Spelling
from octavo.server.text.tool_calls import MARKERS, CallReader, ToolCall, read_arguments


@dataclass(frozen=True, slots=True)
class ToolRules:
    required: Mapping[str, set[str]]  # the parameters of each tool that may be called
    is_parallel: bool = True
    unchecked: Collection[str] = ()  # strict tools that no grammar holds to their schemas


class Gained(NamedTuple):
    text: str
    calls: list[ToolCall]
    warnings: list[tuple[str, str]]  # each a kind, and what the sequence does


class ToolAnswer:
    """Reads one sequence. Marks of a call that its text hides are put back in their places."""

    def __init__(
        self, rules: ToolRules, tokenizer: Tokenizer, spelling: Spelling, offsets: TokenOffsets
    ) -> None:
        self._rules, self._reader = rules, CallReader(rules.required.keys(), rules.is_parallel)
        marks = map(tokenizer.token_to_id, MARKERS) if offsets.skips_special else ()
        self._hidden = {mark for mark in marks if mark is not None and not spelling.is_text(mark)}
        self._offsets = offsets

    def extend(self, tokens: Sequence[int], text: str, is_last: bool) -> Gained:
        parts, done, start = [], 0, self._offsets.length
        for each in self._offsets.extend(tokens, text, is_last) if self._hidden else ():
            if each.token in self._hidden:
                parts += [text[done : each.offset - start], each.spelled.decode()]
                done = each.offset - start
        found = self._reader.read("".join(parts) + text[done:], is_last)
        bad = [("bad_tool_call", f"has a call in its content, which {why}") for why in found.faults]
        doubtful = [("doubtful_tool_call", why) for why in self._doubts(found.calls)]
        return Gained(found.text, found.calls, bad + doubtful)

    def _doubts(self, calls: list[ToolCall]) -> Iterator[str]:
        """Such calls are still given: agents send the tool's own error back, for another try."""
        for name, arguments in calls:
            if missing := self._rules.required[name] - read_arguments(arguments).keys():
                yield f"calls {name} without {quoted(min(missing))}, which it requires"
            elif name in self._rules.unchecked:
                yield f"calls {name} unchecked: only a call that is required is held to its schema"
