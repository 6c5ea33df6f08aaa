"""The shapes of OpenAI's replies."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

ChatFinishReason = Literal["stop", "length", "tool_calls"]

_KIND = "Says what this is."
_Index = Annotated[int, Field(description="Counts the n sequences of each prompt in turn, from 0.")]
_FINISH = "length if it was cut at its limit. In a stream, null until the sequence ends."
_LOGPROBS = "Where they were asked for."


class PromptDetails(BaseModel):
    cached_tokens: int = Field(description="The prompts' tokens that were found in the cache.")


class Usage(BaseModel):
    prompt_tokens: int = Field(description="Of all prompts, each counted once.")
    completion_tokens: int = Field(description="Of all sequences, with their end tokens.")
    total_tokens: int = Field(description="The sum of those two.")
    prompt_tokens_details: PromptDetails = Field(description="More on the prompts' tokens.")


class TextLogprobs(BaseModel):
    tokens: list[str] = Field(description="Each token's text. A part of a character is escaped.")
    token_logprobs: list[float | None] = Field(
        description="Each token's log-probability. An echoed prompt's first has none."
    )
    top_logprobs: list[dict[str, float] | None] = Field(
        description="The best tokens at each position."
    )
    text_offset: list[int] = Field(
        description="Where each token starts in the sequence's whole text, in code points."
    )


class TextChoice(BaseModel):
    index: _Index
    text: str = Field(description="What the model wrote, or in a stream, what it has added.")
    logprobs: TextLogprobs | None = Field(description=_LOGPROBS)
    finish_reason: Literal["stop", "length"] | None = Field(description=_FINISH)


class TopLogprob(BaseModel):
    token: str = Field(description="Its text. A part of a character is escaped.")
    logprob: float = Field(description="Its log-probability, or -9999 for minus infinity.")
    bytes: list[int] = Field(description="Its text as UTF-8.")


class ChosenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob] = Field(description="The best tokens at its position.")


class ChatLogprobs(BaseModel):
    content: list[ChosenLogprob] = Field(description="Every token, with those of tool calls.")


class FunctionCall(BaseModel):
    name: str = Field(description="That of one of the request's tools.")
    arguments: str = Field(description="A whole JSON object, as text.")


class ToolCall(BaseModel):
    id: str = Field(description="To send back with the result, as tool_call_id.")
    type: Literal["function"] = Field(default="function", description="The only kind of tool.")
    function: FunctionCall = Field(description="What to call, and with what.")
    index: int | None = Field(
        default=None,
        exclude_if=lambda given: given is None,
        description="In a stream, its place among the answer's calls.",
    )


class Said(BaseModel):
    role: Literal["assistant"] | None = Field(description="In a stream, null but at first.")
    content: str | None = Field(description="The text. With tools, null where there is none.")
    tool_calls: list[ToolCall] = Field(
        default=[],
        exclude_if=lambda given: not given,
        description="Left out if there is none. A stream sends each one whole.",
    )


class _ChatSequence(BaseModel):
    index: _Index
    logprobs: ChatLogprobs | None = Field(description=_LOGPROBS)
    finish_reason: ChatFinishReason | None = Field(description=_FINISH)


class ChatChoice(_ChatSequence):
    message: Said = Field(description="The answer.")


class ChatDelta(_ChatSequence):
    delta: Said = Field(description="What the answer has gained.")


class Warned(BaseModel):
    """Our own addition, which is left out where there is none."""

    warnings: list[dict[str, str | int]] = Field(
        default=[],
        exclude_if=lambda given: not given,
        description="What was lost, cut or not checked, each with a kind and a message.",
    )


class Reply(Warned):
    id: str = Field(description="Ends with the call's x-request-id.")
    created: int = Field(description="When the call began, in Unix time.")
    model: str = Field(description="The model that answered.")
    system_fingerprint: str = Field(description="The digest of the model's bundle.")
    usage: Usage | None = Field(description="In a stream, null unless stream_options asks for it.")


class Completion(Reply):
    object: Literal["text_completion"] = Field(default="text_completion", description=_KIND)
    choices: list[TextChoice] = Field(description="The sequences, or in a stream, one of them.")


class ChatCompletion(Reply):
    object: Literal["chat.completion"] = Field(default="chat.completion", description=_KIND)
    choices: list[ChatChoice] = Field(description="The n answers.")


class ChatChunk(Reply):
    object: Literal["chat.completion.chunk"] = Field(
        default="chat.completion.chunk", description=_KIND
    )
    choices: list[ChatDelta] = Field(description="One answer's, or none in the usage's event.")


class Vector(BaseModel):
    object: Literal["embedding"] = Field(default="embedding", description=_KIND)
    index: int = Field(description="Its text's place in the input.")
    embedding: list[float] | str = Field(description="In the request's encoding_format.")


class EmbeddingUsage(BaseModel):
    prompt_tokens: int = Field(description="Of all texts, with their special tokens.")
    total_tokens: int = Field(description="The same number.")


class Vectors(Warned):
    object: Literal["list"] = Field(default="list", description=_KIND)
    model: str = Field(description="The model that answered.")
    data: list[Vector] = Field(description="One for each text, in order.")
    usage: EmbeddingUsage = Field(description="The tokens that were read.")


class ModelCard(BaseModel):
    object: Literal["model"] = Field(default="model", description=_KIND)
    id: str = Field(description="The name to give as a request's model.")
    created: int = Field(description="When the server started, in Unix time.")
    owned_by: str = Field(default="octavo", description="Always octavo.")


class ModelCards(BaseModel):
    object: Literal["list"] = Field(default="list", description=_KIND)
    data: list[ModelCard] = Field(description="Every model that the server has.")
