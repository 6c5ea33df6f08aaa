"""What each task takes from a batch job's line, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, NamedTuple, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, StrictInt, TypeAdapter

from octavo.client import _requests, _results
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.options import OptionArguments

Fields = dict[str, Any]

TEXT_NAMES = "prompt", "text", "input"  # any of these may hold a task's text


class Task(NamedTuple):
    method: str
    inputs: tuple[str, ...]  # the fields that a line must have
    options: Mapping[str, Any]  # the others, with their types
    request: Callable[..., Any]  # from those, with `model` and `priority`
    result: Callable[[Any], Fields]  # from the reply


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")

    role: str
    content: str


_TOKEN_IDS = TypeAdapter(Annotated[list[StrictInt], Field(fail_fast=True)])
_MESSAGES = TypeAdapter(Annotated[list[_Message], Field(fail_fast=True, min_length=1)])
_Texts = Annotated[list[str], Field(fail_fast=True)]


def read_messages(value: Any) -> Any:
    _MESSAGES.validate_python(value)
    return value


def read_prompt(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if not isinstance(value, list) or not value or isinstance(value[0], str):
        raise ValueError("must be one text, or a list of token ids or of messages")
    return read_messages(value) if isinstance(value[0], dict) else _TOKEN_IDS.validate_python(value)


INPUT_TYPES: Fields = {
    "prompt": Annotated[Any, PlainValidator(read_prompt)],
    "messages": Annotated[Any, PlainValidator(read_messages)],
    "text": str,
    "question": str,
    "context": str,
    "query": str,
    "documents": _Texts,
}
_GENERATION = get_type_hints(OptionArguments)
_NOT_FOR_SENTENCES = {
    *("stop", "json_schema", "regex", "choices", "truncate", "target_prefix"),
    *("logprobs", "top_logprobs", "echo", "num_return_sequences"),
}
_SENTENCES = {name: kind for name, kind in _GENERATION.items() if name not in _NOT_FOR_SENTENCES}
_TRANSLATION = {
    "target": str,
    "source": str,
    "format": str,
    "unwrap": bool,
    "glossary": dict[str, str],
    "align": bool,
}


def _generation(prompt: Any, model: str, priority: Any, **options: Any) -> pb.GenerateRequest:
    given: Any = options
    return _requests.generation(
        _requests.write_prompts([prompt]), given, model=model, priority=priority
    )


def _chat(prompt: Any, **fields: Any) -> pb.GenerateRequest:
    turn = [{"role": "user", "content": prompt}]
    return _generation(turn if isinstance(prompt, str) else prompt, **fields)


def _translation(**fields: Any) -> pb.TranslateRequest:
    options: Any = {name: fields.pop(name) for name in fields.keys() & _SENTENCES.keys()}
    return _requests.translation(options, None, **fields)


def _scoring(prompt: Any, target: str | None = None, **fields: Any) -> pb.ScoreRequest:
    return _requests.scoring([prompt], [target], **fields)


def _classification(
    text: str, text_pair: str | None = None, labels: list[str] | None = None, **fields: Any
) -> pb.ClassifyRequest:
    inputs = [pb.ClassifyInput(text=text, text_pair=text_pair)]
    return pb.ClassifyRequest(inputs=inputs, labels=_requests.write_labels(labels), **fields)


def _of_one_text(kind: Callable[..., Any], text: str, **fields: Any) -> Any:
    return kind(texts=[text], **fields)


def _tokenization(prompt: Any, **fields: Any) -> pb.TokenizeRequest:
    return pb.TokenizeRequest(prompts=_requests.write_prompts([prompt]), **fields)


def _generated(reply: pb.GenerateResponse) -> Fields:
    sequences = [_sequence(each) for each in reply.sequences]
    return sequences[0] | ({"sequences": sequences} if len(sequences) > 1 else {})


def _sequence(message: pb.Sequence) -> Fields:
    sequence = _results.read_sequence(message, ())
    fields: Fields = {
        "text": sequence.text,
        "finish_reason": sequence.finish_reason,
        "input_tokens": sequence.prompt_tokens,
        "output_tokens": len(sequence.token_ids),
    }
    if sequence.score is not None:
        fields["score"] = sequence.score
    if sequence.logprobs:
        fields |= {"token_ids": sequence.token_ids, "logprobs": sequence.logprobs}
    if sequence.prompt_logprobs:
        fields["prompt_token_ids"] = sequence.prompt_token_ids
        fields["prompt_logprobs"] = sequence.prompt_logprobs
    return fields


def _translated(reply: pb.TranslateResponse) -> Fields:
    is_cut = any(each.finish_reason == pb.FINISH_REASON_LENGTH for each in reply.sentences)
    fields = {"text": reply.text, "finish_reason": "length" if is_cut else "stop"}
    fields |= members(reply, "source", "target", "input_tokens", "output_tokens")
    if any(each.alignments for each in reply.sentences):
        return fields | {"sentences": [*map(asdict, _results.read_translation(reply).sentences)]}
    return fields


def _scored(reply: pb.ScoreResponse) -> Fields:
    score = reply.scores[0]
    return {
        "logprob": score.logprob,
        "token_ids": score.token_ids[:],
        "token_logprobs": score.token_logprobs[:],
    }


def members(message: Any, *names: str) -> Fields:
    """Those fields of a flat message, or else all of them."""
    return {name: getattr(message, name) for name in names or message.DESCRIPTOR.fields_by_name}


TASKS = {
    "generate": Task("Generate", ("prompt",), _GENERATION, _generation, _generated),
    "chat": Task("Generate", ("prompt",), _GENERATION, _chat, _generated),
    "translate": Task("Translate", ("text",), _TRANSLATION | _SENTENCES, _translation, _translated),
    "score": Task("Score", ("prompt",), {"target": str}, _scoring, _scored),
    "embed": Task(
        "Embed",
        ("text",),
        {"truncate": bool, "prompt_name": str, "dimensions": int},
        partial(_of_one_text, pb.EmbedRequest),
        lambda reply: {"embedding": reply.embeddings[0].values[:]},
    ),
    "classify": Task(
        "Classify",
        ("text",),
        {
            "text_pair": str,
            "truncate": bool,
            "labels": _Texts,
            "hypothesis_template": str,
            "multi_label": bool,
        },
        _classification,
        lambda reply: {"labels": [*map(members, reply.classifications[0].labels)]},
    ),
    "rerank": Task(
        "Rerank",
        ("query", "documents"),
        {"top_n": int, "truncate": bool},
        pb.RerankRequest,
        lambda reply: {"results": [*map(members, reply.results)]},
    ),
    "tag": Task(
        "Tag",
        ("text",),
        {"truncate": bool},
        partial(_of_one_text, pb.TagRequest),
        lambda reply: {"spans": [*map(members, reply.taggings[0].spans)]},
    ),
    "answer": Task(
        "Answer",
        ("question", "context"),
        {},
        pb.AnswerRequest,
        lambda reply: members(reply.answer, "text", "start", "end", "score"),
    ),
    "fill_mask": Task(
        "FillMask",
        ("text",),
        {"top_k": int},
        pb.FillMaskRequest,
        lambda reply: {"fills": [*map(members, reply.fills)]},
    ),
    "tokenize": Task(
        "Tokenize",
        ("prompt",),
        {},
        _tokenization,
        lambda reply: {"token_ids": reply.token_ids[0].ids[:]},
    ),
}
