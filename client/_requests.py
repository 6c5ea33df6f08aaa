"""Builds the requests that both clients use."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.options import OPTION_FIELDS, OptionArguments

T = TypeVar("T")

Priority = Literal["low", "normal", "high"]
Format = Literal["text", "markdown", "html", "srt", "vtt", "po", "json"]
Messages = Sequence[Mapping[str, str]]
Prompt = str | Sequence[int] | Messages


def one_prompt(prompt: Prompt | None, messages: Messages | None) -> list[Prompt]:
    given = [item for item in (prompt, messages) if item is not None]
    if len(given) != 1:
        raise TypeError("Give either a prompt or messages=")
    return given


def generation_fields(
    prompts: Sequence[Prompt],
    model: str | None,
    options: OptionArguments,
    priority: Priority | None = None,
) -> dict[str, Any]:
    return {
        "model": model,
        "priority": priority,
        "prompts": write_prompts(prompts),
        "options": _write_options(options),
    }


def translation(
    options: OptionArguments, part: tuple[int, int] | None, **fields: Any
) -> pb.TranslateRequest:
    start, end = part or (None, None)
    return pb.TranslateRequest(options=_write_options(options), start=start, end=end, **fields)


def scoring(
    prompts: Sequence[Prompt],
    targets: Sequence[str | None] | None,
    model: str | None,
    priority: Priority | None,
) -> pb.ScoreRequest:
    written = write_prompts(prompts)
    targets = [None] * len(written) if targets is None else several(targets)
    if len(targets) != len(written):
        raise ValueError(
            f"targets: give one for each of the {len(written)} prompts, not {len(targets)}"
        )
    inputs = [pb.ScoreInput(prompt=p, target=t) for p, t in zip(written, targets, strict=True)]
    return pb.ScoreRequest(model=model, inputs=inputs, priority=priority)


def attention(
    prompt: Prompt | None,
    messages: Messages | None,
    target: str | None,
    kinds: Sequence[str],
    layers: Sequence[int],
    heads: Sequence[int],
    model: str | None,
    priority: Priority | None,
) -> pb.AttentionRequest:
    (given,) = write_prompts(one_prompt(prompt, messages))
    return pb.AttentionRequest(
        model=model,
        prompt=given,
        target=target,
        kinds=several(kinds),
        layers=layers,
        heads=heads,
        priority=priority,
    )


def write_prompts(prompts: Sequence[Prompt]) -> list[pb.Prompt]:
    return [_write_prompt(prompt) for prompt in several(prompts)]


def several(items: Sequence[T]) -> Sequence[T]:
    if isinstance(items, str):
        raise TypeError("Give a list, not one text")
    return items


def write_inputs(inputs: Sequence[str | tuple[str, str]]) -> list[pb.ClassifyInput]:
    pairs = [(item, None) if isinstance(item, str) else item for item in several(inputs)]
    return [pb.ClassifyInput(text=text, text_pair=pair) for text, pair in pairs]


def write_labels(labels: Sequence[str] | None) -> Sequence[str]:
    if labels is not None and not len(several(labels)):
        raise ValueError("labels: must have at least one")  # the wire cannot tell none from unset
    return () if labels is None else labels


def _write_prompt(prompt: Any) -> pb.Prompt:
    if isinstance(prompt, str):
        return pb.Prompt(text=prompt)
    if isinstance(prompt, bytes | Mapping) or any(isinstance(item, str) for item in prompt[:1]):
        raise TypeError("A prompt is text, token ids or messages. For several, use generate_batch.")
    if len(prompt) and isinstance(prompt[0], Mapping):
        return pb.Prompt(conversation=pb.Conversation(messages=[pb.Message(**m) for m in prompt]))
    return pb.Prompt(token_ids=pb.TokenIds(ids=prompt))


def _write_options(options: OptionArguments) -> pb.GenerationOptions:
    message = pb.GenerationOptions()
    for name, value in options.items():
        if name not in OPTION_FIELDS:
            raise TypeError(f"{name!r} is not an option. These are: {', '.join(OPTION_FIELDS)}")
        try:
            message.MergeFrom(pb.GenerationOptions(**{name: _as_field(name, value)}))
        except (TypeError, ValueError) as error:  # protobuf's message does not name the field
            raise type(error)(f"{name}: {error}") from None
    return message


def _as_field(name: str, value: Any) -> Any:
    if name == "choices" and value is not None and not several(value):
        raise ValueError("must have at least one")  # the wire cannot tell none from no limit
    if name == "json_schema" and isinstance(value, Mapping):
        return json.dumps(value, ensure_ascii=False)
    return [value] if name == "stop" and isinstance(value, str) else value
