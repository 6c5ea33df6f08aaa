"""What the clients return."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from octavo.proto.v1 import inference_pb2 as pb

logger = logging.getLogger("octavo.client")
T = TypeVar("T")

FinishReason = Literal["stop", "length"]
_FINISH_REASONS: dict[int, FinishReason] = {
    pb.FINISH_REASON_STOP: "stop",
    pb.FINISH_REASON_LENGTH: "length",
}


@dataclass(frozen=True, kw_only=True)
class CallWarning:
    """About the caller's text from `start` to `end`."""

    kind: str
    message: str
    input_index: int
    start: int
    end: int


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
    warnings: list[CallWarning] = field(default_factory=list)  # about its prompt's sequences
    prompt_token_ids: list[int] = field(default_factory=list)  # with `echo`, in the first chunk
    prompt_logprobs: list[TokenLogprobs] = field(default_factory=list)  # of all those but the first


@dataclass(frozen=True, kw_only=True)
class Result(Sequence):
    """A prompt's first sequence, which is the best of a beam search, with all of them."""

    sequences: list[Sequence]
    model: str
    digest: str


@dataclass(frozen=True, kw_only=True)
class Score:
    """The log-probability of a text, in nats, and that of each token that was scored."""

    logprob: float
    token_ids: list[int]
    token_logprobs: list[float]
    model: str
    digest: str
    warnings: list[CallWarning] = field(default_factory=list)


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
    languages: list[tuple[str, str]]  # each a source and a target
    any_pair_of: list[str] = field(default_factory=list)  # where it translates between any two
    prompt_names: list[str] = field(default_factory=list)
    spoken_languages: list[str] = field(default_factory=list)  # that `transcribe` takes


@dataclass(frozen=True, kw_only=True)
class Label:
    label: str
    score: float


@dataclass(frozen=True, kw_only=True)
class RankedDocument:
    index: int  # among the caller's documents
    score: float  # from 0 to 1


@dataclass(frozen=True, kw_only=True)
class Fill:
    """A token for the masked place, and its probability."""

    text: str
    token_id: int
    score: float


@dataclass(frozen=True, kw_only=True)
class Span:
    """`text` is the caller's text from `start` to `end`."""

    label: str  # empty for an answer
    text: str
    start: int
    end: int
    score: float


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """A word of the caller's text, and the word of the translation that came from it."""

    source_start: int
    source_end: int
    start: int
    end: int
    score: float


@dataclass(frozen=True, kw_only=True)
class Sentence:
    """Where it is in the caller's text, and in the translation."""

    source_start: int
    source_end: int
    start: int
    end: int
    finish_reason: FinishReason
    alignments: list[Alignment]


@dataclass(frozen=True, kw_only=True)
class Translation:
    text: str
    source: str
    target: str
    sentences: list[Sentence]
    input_tokens: int
    output_tokens: int
    model: str
    digest: str
    format: str = "text"
    warnings: list[CallWarning] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Token:
    id: int
    text: str


@dataclass(frozen=True, kw_only=True)
class AttentionMap:
    kind: Literal["encoder", "decoder", "cross"]
    layer: int
    head: int
    weights: NDArray[np.float32]  # a row for each token that looks


@dataclass(frozen=True, kw_only=True)
class Attention:
    encoder_tokens: list[Token]
    decoder_tokens: list[Token]  # its inputs: the row of each is the one that chose the next
    maps: list[AttentionMap]
    model: str
    digest: str
    warnings: list[CallWarning] = field(default_factory=list)


def copied(kind: type[T], message: object, **converted: object) -> T:
    """A record with the message's fields of the same names."""
    names = kind.__annotations__.keys() - converted.keys()
    return kind(**{name: getattr(message, name) for name in names}, **converted)


def read_warnings(warnings: Iterable[pb.Warning]) -> list[CallWarning]:
    return [copied(CallWarning, each) for each in warnings]


def _warnings_by_input(response: Any) -> defaultdict[int, list[pb.Warning]]:
    warnings = defaultdict(list)
    for each in response.warnings:
        warnings[each.input_index].append(each)
    return warnings


def _log_warnings(response: Any, truncate: bool | None = None) -> None:
    """A plain list or array has no place for them. A cut that the call asked for is no news."""
    if warnings := [w for w in response.warnings if not (truncate and w.kind == "cut_input")]:
        first = warnings[0]
        logger.warning(
            "Input %d: %s (%d in this call)", first.input_index, first.message, len(warnings)
        )


def read_translation(response: pb.TranslateResponse) -> Translation:
    sentences = [
        copied(
            Sentence,
            sentence,
            finish_reason=_FINISH_REASONS[sentence.finish_reason],
            alignments=[copied(Alignment, each) for each in sentence.alignments],
        )
        for sentence in response.sentences
    ]
    return copied(
        Translation, response, sentences=sentences, warnings=read_warnings(response.warnings)
    )


def read_attention(response: pb.AttentionResponse) -> Attention:
    def weights(each: pb.AttentionMap) -> NDArray[np.float32]:
        return np.array(list(each.weights), np.float32).reshape(each.rows, each.columns)

    return copied(
        Attention,
        response,
        encoder_tokens=[copied(Token, token) for token in response.encoder_tokens],
        decoder_tokens=[copied(Token, token) for token in response.decoder_tokens],
        maps=[copied(AttentionMap, each, weights=weights(each)) for each in response.maps],
        warnings=read_warnings(response.warnings),
    )


def read_embeddings(response: pb.EmbedResponse, truncate: bool | None) -> NDArray[np.float32]:
    _log_warnings(response, truncate)
    # A row at a time, since as Python's floats they take eight times the memory.
    return np.array(
        [np.array(list(each.values), np.float32) for each in response.embeddings], np.float32
    )


def read_labels(response: pb.ClassifyResponse, truncate: bool | None) -> list[list[Label]]:
    _log_warnings(response, truncate)
    return [
        [Label(label=x.label, score=x.score) for x in each.labels]
        for each in response.classifications
    ]


def read_ranking(response: pb.RerankResponse, truncate: bool | None) -> list[RankedDocument]:
    _log_warnings(response, truncate)
    return [copied(RankedDocument, each) for each in response.results]


def read_scores(response: pb.ScoreResponse) -> list[Score]:
    warnings = _warnings_by_input(response)
    return [
        Score(
            logprob=each.logprob,
            token_ids=list(each.token_ids),
            token_logprobs=list(each.token_logprobs),
            model=response.model,
            digest=response.digest,
            warnings=read_warnings(warnings[index]),
        )
        for index, each in enumerate(response.scores)
    ]


def read_answer(response: pb.AnswerResponse) -> Span:
    _log_warnings(response)
    return copied(Span, response.answer)


def read_fills(response: pb.FillMaskResponse) -> list[Fill]:
    _log_warnings(response)
    return [copied(Fill, each) for each in response.fills]


def read_token_ids(response: pb.TokenizeResponse) -> list[int]:
    _log_warnings(response)
    return list(response.token_ids[0].ids)


def read_spans(response: pb.TagResponse, truncate: bool | None) -> list[list[Span]]:
    _log_warnings(response, truncate)
    return [[copied(Span, span) for span in each.spans] for each in response.taggings]


def read_sequence(message: pb.Sequence, warnings: Iterable[pb.Warning]) -> Sequence:
    return Sequence(
        index=message.index,
        text=message.text,
        token_ids=list(message.token_ids),
        finish_reason=_FINISH_REASONS.get(message.finish_reason),
        logprobs=_read_logprobs(message.logprobs),
        score=message.score if message.HasField("score") else None,
        prompt_tokens=message.prompt_tokens,
        cached_tokens=message.cached_tokens,
        warnings=read_warnings(warnings),
        prompt_token_ids=list(message.prompt_token_ids),
        prompt_logprobs=_read_logprobs(message.prompt_logprobs),
    )


def _read_logprobs(entries: Iterable[pb.TokenLogprobs]) -> list[TokenLogprobs]:
    return [
        TokenLogprobs(logprob=entry.logprob, top={c.token_id: c.logprob for c in entry.top})
        for entry in entries
    ]


def read_results(response: pb.GenerateResponse) -> list[Result]:
    by_prompt = groupby(response.sequences, lambda message: message.prompt_index)
    warnings = _warnings_by_input(response)
    groups = [
        [read_sequence(each, warnings[index]) for each in group] for index, group in by_prompt
    ]
    return [
        Result(**vars(group[0]), sequences=group, model=response.model, digest=response.digest)
        for group in groups
    ]


def read_models(response: pb.ListModelsResponse) -> list[ModelInfo]:
    return [
        copied(
            ModelInfo,
            model,
            tasks=list(model.tasks),
            labels=list(model.labels),
            any_pair_of=list(model.any_pair_of),
            prompt_names=list(model.prompt_names),
            spoken_languages=list(model.spoken_languages),
            defaults={option.name: value for option, value in model.defaults.ListFields()},
            languages=[(each.source, each.target) for each in model.languages],
        )
        for model in response.models
    ]
