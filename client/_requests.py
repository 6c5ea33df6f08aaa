"""Builds the requests that both clients use."""

import json
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

from octavo.client._arguments import message_of, misfit, one_text, plain, several
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.options import OPTION_FIELDS, OptionArguments

Priority = Literal["low", "normal", "high"]
Format = Literal["text", "markdown", "html", "srt", "vtt", "po", "json"]
Messages = Sequence[Mapping[str, str]]
Prompt = str | Sequence[int] | Messages

_PROMPT = "a text, a list of token ids or a list of messages"
_MESSAGE = 'a dict such as {"role": "user", "content": "Hello."}'
_ONE_BY_ONE = "For several, make a call for each."


def one_prompt(
    prompt: Prompt | None, messages: Messages | None, batch_method: str | None = None
) -> pb.Prompt:
    if (prompt is None) == (messages is None):
        raise TypeError("Give either a prompt or messages=")
    if messages is None:
        remedy = f"For several, use {batch_method}." if batch_method else _ONE_BY_ONE
        return _write_prompt("prompt", prompt, remedy)
    if isinstance(messages, Mapping):
        raise misfit("messages", f"a list, with each {_MESSAGE}", messages)
    return _write_prompt("messages", messages, f"Give each as {_MESSAGE}.")


def write_prompts(prompts: Iterable[Prompt]) -> list[pb.Prompt]:
    listed = several("prompts", prompts, "prompts")
    return [_write_prompt(f"prompts[{number}]", each) for number, each in enumerate(listed)]


def generation(
    prompts: list[pb.Prompt], options: OptionArguments, **how: Any
) -> pb.GenerateRequest:
    return message_of(pb.GenerateRequest, prompts=prompts, options=_write_options(options), **how)


def stream(
    prompts: list[pb.Prompt], options: OptionArguments, **how: Any
) -> pb.GenerateStreamRequest:
    written = _write_options(options)
    return message_of(pb.GenerateStreamRequest, prompts=prompts, options=written, **how)


def translation(
    options: OptionArguments, part: tuple[int, int] | None, text: str | None, **fields: Any
) -> pb.TranslateRequest:
    if part is not None and not (isinstance(part, tuple | list) and len(part) in (0, 2)):
        raise misfit("part", "a start and an end, such as (0, 1000)", part)
    start, end = part or (None, None)
    text = one_text(
        "text", "" if text is None else text, "Make a call for each, or join them with line breaks."
    )
    fields |= {"text": text, "options": _write_options(options), "start": start, "end": end}
    return message_of(pb.TranslateRequest, {"start": "part[0]", "end": "part[1]"}, **fields)


def score(prompt: pb.Prompt, target: str | None, **how: Any) -> pb.ScoreRequest:
    if target is not None:
        one_text("target", target, "For several, use score_batch.")
    scored = message_of(pb.ScoreInput, prompt=prompt, target=target)
    return message_of(pb.ScoreRequest, inputs=[scored], **how)


def scoring(
    prompts: Sequence[Prompt], targets: Sequence[str | None] | None, **how: Any
) -> pb.ScoreRequest:
    written = write_prompts(prompts)
    listed = [None] * len(written) if targets is None else several("targets", targets)
    if len(listed) != len(written):
        raise ValueError(
            f"targets: has {len(listed)}. Give one for each of {len(written)} prompts."
        )
    inputs = [
        message_of(pb.ScoreInput, {"target": f"targets[{number}]"}, prompt=prompt, target=target)
        for number, (prompt, target) in enumerate(zip(written, listed, strict=True))
    ]
    return message_of(pb.ScoreRequest, inputs=inputs, **how)


def classification(
    inputs: Sequence[str | tuple[str, str]], labels: Sequence[str] | None, **fields: Any
) -> pb.ClassifyRequest:
    written = write_inputs(inputs)
    return message_of(pb.ClassifyRequest, inputs=written, labels=write_labels(labels), **fields)


def write_inputs(inputs: Sequence[str | tuple[str, str]]) -> list[pb.ClassifyInput]:
    listed = several("inputs", inputs)
    return [_write_input(f"inputs[{number}]", each) for number, each in enumerate(listed)]


def write_labels(labels: Sequence[str] | None) -> list[str] | None:
    return _some("labels", labels)


def _write_options(options: OptionArguments) -> pb.GenerationOptions:
    for name in options:
        if name not in OPTION_FIELDS:
            raise TypeError(f"{name!r} is not an option. These are: {', '.join(OPTION_FIELDS)}")
    return message_of(pb.GenerationOptions, **{n: _as_field(n, v) for n, v in options.items()})


def _as_field(name: str, value: Any) -> Any:
    match name, value:
        case "choices", _:
            return _some(name, value)
        case ("stop", str() | bytes()) | ("stop_token_ids", Integral()):
            return [value]
        case "logit_bias", Mapping():  # JSON, and so OpenAI's API, has its ids as text
            return {int(k) if isinstance(k, str) and k.isdecimal() else k: value[k] for k in value}
        case "json_schema", Mapping():
            try:
                return json.dumps(value, ensure_ascii=False)
            except (TypeError, ValueError) as error:
                raise TypeError(f"json_schema: must hold only JSON's values. {error}") from None
        case "json_schema", type():
            remedy = "Of a Pydantic model, give its model_json_schema()."
            raise misfit(name, "a dict or its JSON", value, remedy)
    return value


def _some(name: str, texts: Sequence[str] | None) -> list[str] | None:
    """For a list that may be left out. The wire cannot tell that from an empty one."""
    if texts is None:
        return None
    if not (listed := several(name, texts)):
        raise ValueError(f"{name}: must have at least one")
    return listed


def _write_input(name: str, given: Any) -> pb.ClassifyInput:
    pair = (given, None) if isinstance(given, str | bytes) else plain(given)
    if not (isinstance(pair, Sequence) and len(pair) == 2):
        raise misfit(name, "a text or a pair of texts", given)
    names = {"text": name, "text_pair": f"{name}[1]"}
    return message_of(pb.ClassifyInput, names, text=one_text(name, pair[0], ""), text_pair=pair[1])


def _write_prompt(name: str, prompt: Any, for_several: str = "") -> pb.Prompt:
    if isinstance(prompt, str | bytes):
        return message_of(pb.Prompt, {"text": name}, text=prompt)
    items = plain(prompt)
    if isinstance(items, bytearray) or hasattr(items, "keys") or not isinstance(items, Iterable):
        raise misfit(name, _PROMPT, prompt)
    first = (items := [*items])[0] if items else None
    if isinstance(first, Mapping):
        return _write_conversation(name, items)
    if isinstance(first, str | bytes | list | tuple):
        raise misfit(name, _PROMPT, items, for_several)
    return pb.Prompt(token_ids=message_of(pb.TokenIds, {"ids": name}, ids=items))


def _write_conversation(name: str, messages: Iterable[Any]) -> pb.Prompt:
    written = [_write_message(f"{name}[{number}]", each) for number, each in enumerate(messages)]
    return pb.Prompt(conversation=pb.Conversation(messages=written))


def _write_message(name: str, message: Any) -> pb.Message:
    if not isinstance(message, Mapping):
        raise misfit(name, _MESSAGE, message)
    keys = pb.Message.DESCRIPTOR.fields_by_name
    for key, value in message.items():
        # The empty ones are harmless, and OpenAI's client leaves several in a reply's dump.
        if key not in keys and value not in (None, []):
            raise ValueError(f"{name}: has the key {key!r}. Give only {' and '.join(keys)}.")
    names = {key: f"{name}[{key!r}]" for key in keys}
    return message_of(pb.Message, names, **{key: message.get(key) for key in keys})
