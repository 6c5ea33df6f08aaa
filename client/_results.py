"""What the clients return."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from octavo.proto.v1 import inference_pb2 as pb

FinishReason = Literal["stop", "length"]
_FINISH_REASONS: dict[int, FinishReason] = {
    pb.FINISH_REASON_STOP: "stop",
    pb.FINISH_REASON_LENGTH: "length",
}


@dataclass(frozen=True, kw_only=True)
class TokenLogprobs:
    logprob: float
    top: dict[int, float]  # by token id, best first


@dataclass(frozen=True, kw_only=True)
class Sequence:
    """A whole sequence, or from `stream`, its next chunk."""

    index: int
    text: str
    token_ids: list[int]
    finish_reason: FinishReason | None  # None until a stream's last chunk
    logprobs: list[TokenLogprobs]
    score: float | None  # from a beam search
    prompt_tokens: int
    cached_tokens: int


@dataclass(frozen=True, kw_only=True)
class Result(Sequence):
    """A prompt's first sequence, which is the best of a beam search, with all of them."""

    sequences: list[Sequence]
    model: str
    digest: str


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    name: str
    digest: str
    family: str
    kind: str
    device: str
    precision: str
    tasks: list[str]
    max_input_tokens: int
    context_length: int
    vocabulary_size: int
    defaults: dict[str, Any]
    labels: list[str]
    embedding_size: int


@dataclass(frozen=True, kw_only=True)
class Label:
    label: str
    score: float


@dataclass(frozen=True, kw_only=True)
class Span:
    """`text` is the caller's text from `start` to `end`."""

    label: str  # empty for an answer
    text: str
    start: int
    end: int
    score: float


def read_embeddings(response: pb.EmbedResponse) -> NDArray[np.float32]:
    return np.array([list(embedding.values) for embedding in response.embeddings], np.float32)


def read_labels(response: pb.ClassifyResponse) -> list[list[Label]]:
    return [
        [Label(label=x.label, score=x.score) for x in each.labels]
        for each in response.classifications
    ]


def read_span(span: pb.Span) -> Span:
    return Span(label=span.label, text=span.text, start=span.start, end=span.end, score=span.score)


def read_spans(response: pb.TagResponse) -> list[list[Span]]:
    return [[read_span(span) for span in each.spans] for each in response.taggings]


def read_sequence(message: pb.Sequence) -> Sequence:
    return Sequence(
        index=message.index,
        text=message.text,
        token_ids=list(message.token_ids),
        finish_reason=_FINISH_REASONS.get(message.finish_reason),
        logprobs=[
            TokenLogprobs(logprob=entry.logprob, top={c.token_id: c.logprob for c in entry.top})
            for entry in message.logprobs
        ],
        score=message.score if message.HasField("score") else None,
        prompt_tokens=message.prompt_tokens,
        cached_tokens=message.cached_tokens,
    )


def read_results(response: pb.GenerateResponse) -> list[Result]:
    by_prompt = groupby(response.sequences, lambda message: message.prompt_index)
    groups = [[read_sequence(message) for message in group] for _, group in by_prompt]
    return [
        Result(**vars(group[0]), sequences=group, model=response.model, digest=response.digest)
        for group in groups
    ]


def read_models(response: pb.ListModelsResponse) -> list[ModelInfo]:
    def read(model: pb.Model) -> ModelInfo:
        fields = {name: getattr(model, name) for name in ModelInfo.__annotations__}
        fields["tasks"], fields["labels"] = list(model.tasks), list(model.labels)
        fields["defaults"] = {field.name: value for field, value in model.defaults.ListFields()}
        return ModelInfo(**fields)

    return [read(model) for model in response.models]
