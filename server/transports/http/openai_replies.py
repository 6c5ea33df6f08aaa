"""OpenAI's replies, from the service's pieces."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, Field

from octavo.engine.jobs import FinishReason
from octavo.server.tasks.generate import Piece
from octavo.server.text.spelling import Spelling

_NEVER = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class PromptDetails(BaseModel):
    cached_tokens: int


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails


class TextLogprobs(BaseModel):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class TextChoice(BaseModel):
    index: int
    text: str
    logprobs: TextLogprobs | None
    finish_reason: FinishReason | None


class TopLogprob(BaseModel):
    token: str
    logprob: float
    bytes: list[int]


class ChosenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


class ChatLogprobs(BaseModel):
    content: list[ChosenLogprob]


class Said(BaseModel):
    role: Literal["assistant"] | None  # in a stream, only at first: clients join its texts
    content: str


class ChatChoice(BaseModel):
    index: int
    message: Said
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason | None


class ChatDelta(BaseModel):
    index: int
    delta: Said
    logprobs: ChatLogprobs | None
    finish_reason: FinishReason | None


class Warned(BaseModel):
    """Our own addition, which is left out where there is none."""

    warnings: list[dict[str, str | int]] = Field(default=[], exclude_if=lambda given: not given)


class Reply(Warned):
    id: str
    created: int
    model: str
    system_fingerprint: str  # the bundle's digest
    usage: Usage | None


class Completion(Reply):
    object: Literal["text_completion"] = "text_completion"
    choices: list[TextChoice]


class ChatCompletion(Reply):
    object: Literal["chat.completion"] = "chat.completion"
    choices: list[ChatChoice]


class ChatChunk(Reply):
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    choices: list[ChatDelta]


class Vector(BaseModel):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str


class EmbeddingUsage(BaseModel):
    prompt_tokens: int
    total_tokens: int


class Vectors(Warned):
    object: Literal["list"] = "list"
    model: str
    data: list[Vector]
    usage: EmbeddingUsage


class ModelCard(BaseModel):
    object: Literal["model"] = "model"
    id: str
    created: int
    owned_by: str = "octavo"


class ModelCards(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


class Choices:
    """Writes one call's pieces as choices, and keeps their count."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        self._prompts: dict[int, tuple[int, int]] = {}  # a prompt counts once, whatever n is
        self._generated: dict[int, int] = {}
        self._offsets: dict[int, int] = defaultdict(int)

    def usage(self) -> Usage:
        prompt, cached = (sum(each[part] for each in self._prompts.values()) for part in (0, 1))
        generated = sum(self._generated.values())
        return Usage(
            prompt_tokens=prompt,
            completion_tokens=generated,
            total_tokens=prompt + generated,
            prompt_tokens_details=PromptDetails(cached_tokens=cached),
        )

    def text(self, piece: Piece) -> TextChoice:
        self._count(piece)
        logprobs = TextLogprobs(tokens=[], token_logprobs=[], top_logprobs=[], text_offset=[])
        for entry in self._logprobs(piece):
            if not self._offsets[piece.index] and not piece.text.startswith(" "):
                entry.token = entry.token.removeprefix(" ")  # as the tokenizer did
            logprobs.tokens.append(entry.token)
            logprobs.token_logprobs.append(entry.logprob)
            logprobs.top_logprobs.append({top.token: top.logprob for top in entry.top_logprobs})
            logprobs.text_offset.append(self._offsets[piece.index])
            self._offsets[piece.index] += len(entry.token)
        return TextChoice(
            index=piece.index,
            text=piece.text,
            logprobs=logprobs if piece.logprobs else None,
            finish_reason=piece.finish_reason,
        )

    def message(self, piece: Piece) -> ChatChoice:
        fields = dict(self.delta(piece))
        return ChatChoice(message=fields.pop("delta"), **fields)

    def delta(self, piece: Piece) -> ChatDelta:
        is_first = piece.index not in self._generated
        self._count(piece)
        return ChatDelta(
            index=piece.index,
            delta=Said(role="assistant" if is_first else None, content=piece.text),
            logprobs=ChatLogprobs(content=[*self._logprobs(piece)]) if piece.logprobs else None,
            finish_reason=piece.finish_reason,
        )

    def _count(self, piece: Piece) -> None:
        self._prompts.setdefault(piece.prompt_index, (piece.prompt_tokens, piece.cached_tokens))
        self._generated[piece.index] = piece.generated_tokens

    def _logprobs(self, piece: Piece) -> Iterator[ChosenLogprob]:
        for token, entry in zip(piece.token_ids, piece.logprobs, strict=False):
            top = [self._describe(*candidate) for candidate in entry.top]
            yield ChosenLogprob(**dict(self._describe(token, entry.chosen)), top_logprobs=top)

    def _describe(self, token: int, logprob: float) -> TopLogprob:
        spelled = self._spelling.of(token)
        text = spelled.decode(errors="backslashreplace")
        return TopLogprob(token=text, logprob=max(logprob, _NEVER), bytes=[*spelled])
