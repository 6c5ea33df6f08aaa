"""Puts tools, their calls and their results into a form that a given chat template shows."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from octavo.server.text.tool_calls import CLOSE, OPEN, CallReader

# As transformers has it, but always with a content. A result also has its function's name.
Message = Mapping[str, Any]
Tool = Mapping[str, Any]
Render = Callable[[Sequence[Message], Sequence[Tool]], str]  # gives "" if the template refuses

_ID_LENGTH = 9  # Mistral's templates take only so many letters or digits
_PLAIN_ID = re.compile(rf"[A-Za-z0-9]{{{_ID_LENGTH}}}")
# Results come in plain words: given tags around them, a small model writes such tags itself.
_INSTRUCTIONS = """\
You are a helpful assistant, and can call these functions:
<tools>
{tools}
</tools>

If a function helps with the user's request, call it in exactly this format, and write nothing else:
<tool_call>{{"name": "function_name", "arguments": {{"argument_name": "value"}}}}</tool_call>
If none helps, or once you have its result, answer the user in plain words."""


@dataclass(frozen=True, slots=True)
class ToolSupport:
    """What a template does, as found by trying it. Its source would not tell."""

    is_native: bool  # it shows tools and results, and calls in a form that we read
    has_parallel_calls: bool
    has_system: bool

    def adapt(
        self, messages: Sequence[Message], tools: Sequence[Tool]
    ) -> tuple[list[Message], Sequence[Tool]]:
        if not self.is_native:
            return _in_plain_turns(messages, tools, self.has_system), ()
        ordered = messages if self.has_parallel_calls else _one_call_a_turn(messages)
        return [*map(_with_plain_ids, ordered)], tools


def probe(render: Render) -> ToolSupport:
    question = {"role": "user", "content": "Ask."}
    parameters = {"type": "object", "properties": {"x": {"type": "string", "description": "X."}}}
    function = {"name": "probe", "description": "Probed tool.", "parameters": parameters}
    tools = [{"type": "function", "function": function}]
    before = render([question], tools)

    def shows_calls(count: int) -> bool:
        ids = [str(number) * _ID_LENGTH for number in range(count)]
        call = {"type": "function", "function": {"name": "probe", "arguments": {"x": "y"}}}
        turn = {"role": "assistant", "content": "", "tool_calls": [call | {"id": i} for i in ids]}
        result = {"role": "tool", "name": "probe", "content": "Probed result."}
        after = render([question, turn, *(result | {"tool_call_id": i} for i in ids)], tools)
        shared = os.path.commonprefix([before, after])  # noqa: RUF071  (not paths)
        start = len(shared.removesuffix("<t"))  # which an opened <think> shares with a call
        found = CallReader(["probe"]).read(after[start:], is_last=True)
        return len(found.calls) == count and result["content"] in found.text

    system = {"role": "system", "content": "Probed system."}
    return ToolSupport(
        is_native="Probed tool." in before and shows_calls(1),
        has_parallel_calls=shows_calls(2),
        has_system=system["content"] in render([system, question], ()),
    )


def new_call_id() -> str:
    return _plain_id(os.urandom(16).hex())


def _plain_id(given: str) -> str:
    if _PLAIN_ID.fullmatch(given):
        return given
    return hashlib.sha256(given.encode()).hexdigest()[:_ID_LENGTH]


def _with_plain_ids(message: Message) -> Message:
    """A conversation may have begun with another server's ids."""
    if "tool_calls" in message:
        calls = [{**call, "id": _plain_id(call["id"])} for call in message["tool_calls"]]
        return {**message, "tool_calls": calls}
    if "tool_call_id" in message:
        return {**message, "tool_call_id": _plain_id(message["tool_call_id"])}
    return message


def _one_call_a_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """For Llama 3's templates. Each call is followed by its own result."""
    runs = [[*run] for _, run in groupby(messages, lambda message: message["role"] == "tool")]
    for run, following in zip(runs, [*runs[1:], []], strict=True):
        for number, message in enumerate(run, 1):
            if len(calls := message.get("tool_calls", ())) < 2:
                yield message
                continue
            results = following if number == len(run) else []
            places = {result["tool_call_id"]: at for at, result in enumerate(results)}
            moved = set()
            for order, call in enumerate(calls):
                content = "" if order else message["content"]
                yield {**message, "content": content, "tool_calls": [call]}
                if (at := places.pop(call["id"], None)) is not None:
                    moved.add(at)
                    yield results[at]
            results[:] = [result for at, result in enumerate(results) if at not in moved]


def _in_plain_turns(
    messages: Sequence[Message], tools: Sequence[Tool], has_system: bool
) -> list[Message]:
    turns = [*map(_plain_turn, _results_in_order(messages))]
    if tools:
        listed = "\n".join(_described(tool["function"]) for tool in tools)
        at = int(turns[0]["role"] == "system")
        turns.insert(at, {"role": "system", "content": _INSTRUCTIONS.format(tools=listed)})
    elif messages[-1]["role"] == "tool":  # or a small model repeats its call, as text
        turns.append({"role": "user", "content": "Use this to answer my question in plain words."})
    # Many templates want the user's turns and the assistant's to alternate.
    renamed = {} if has_system else {"system": "user"}
    runs = groupby(turns, lambda turn: renamed.get(turn["role"], turn["role"]))
    return [{"role": role, "content": "\n\n".join(t["content"] for t in run)} for role, run in runs]


def _described(function: Mapping[str, Any]) -> str:
    """A small model copies a schema that starts with "properties", as LangChain's do."""
    parameters = {"type": "object", **function["parameters"]}
    return json.dumps({**function, "parameters": parameters}, ensure_ascii=False)


def _results_in_order(messages: Sequence[Message]) -> Iterator[Message]:
    """Plain turns show no ids, so only its place tells which call a result answers."""
    places: dict[str, int] = {}
    for is_result, run in groupby(messages, lambda message: message["role"] == "tool"):
        if is_result:
            yield from sorted(run, key=lambda result: places.get(result["tool_call_id"], 0))
            continue
        for message in run:
            places |= {call["id"]: at for at, call in enumerate(message.get("tool_calls", ()))}
            yield message


def _plain_turn(message: Message) -> Message:
    content = message["content"]
    if message["role"] == "tool":
        return {"role": "user", "content": f"{message['name']} returned:\n{content}"}
    calls = (json.dumps(c["function"], ensure_ascii=False) for c in message.get("tool_calls", ()))
    parts = [content, *(f"{OPEN}{call}{CLOSE}" for call in calls)]
    return {"role": message["role"], "content": "\n".join(filter(None, parts))}
