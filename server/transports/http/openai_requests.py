"""OpenAI's requests, and the service's records that they become."""

import json
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, create_model

from octavo.proto.v1.options import OPTION_FIELDS, OptionField, Options
from octavo.server import limits
from octavo.server.errors import invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.text.chat import Conversation
from octavo.server.text.prompts import Prompt
from octavo.server.transports.http.bodies import Body

T = TypeVar("T")
Several = Annotated[list[T], Field(fail_fast=True)]


def _only(*harmless: object) -> AfterValidator:
    """For a parameter that we lack, and that clients send with a value which asks for nothing."""

    def check(value: object) -> object:
        if value is not None and value not in harmless:
            raise ValueError("is not supported. Leave it out.")
        return value

    return AfterValidator(check)


_Zero = Annotated[Any, _only(0), Field(description="Only 0.")]
_One = Annotated[Any, _only(1), Field(description="Only 1.")]
_False = Annotated[Any, _only(False), Field(description="Only false.")]
_Empty = Annotated[Any, _only([], {}, ""), Field(description="Only empty.")]
_NoTool = Annotated[Any, _only("none", "auto"), Field(description="Only none or auto.")]
_Priority = Annotated[str | None, Field(description="low, normal or high.")]


class StreamOptions(Body):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    include_obfuscation: _False = None


class JsonSchema(Body):
    name: str | None = None
    description: str | None = None
    strict: bool | None = Field(None, description="The schema is always enforced.")
    content: dict[str, Any] = Field(alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


def _declare(option: OptionField) -> tuple[Any, Any]:
    kind: Any = option.kind
    if option.is_repeated:  # the service would take an empty list for none
        return Several[kind] | None, Field(None, min_length=1, description=option.about)
    return kind | None, Field(None, description=option.about)


# OpenAI has its own names or forms for these. Every other option keeps the service's.
_OWN_FORMS = {"num_return_sequences", "seed", "stop", "json_schema", "logprobs", "top_logprobs"}
_SAME: Any = {
    name: _declare(each) for name, each in OPTION_FIELDS.items() if name not in _OWN_FORMS
}
_SameOptions: Any = create_model("_SameOptions", __base__=Body, **_SAME)


class GenerationRequest(_SameOptions):  # type: ignore[misc]
    model: str = ""
    priority: _Priority = None
    n: int | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: str | Several[str] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    user: str | None = None
    frequency_penalty: _Zero = None
    presence_penalty: _Zero = None
    min_p: _Zero = None
    logit_bias: _Empty = None

    def prompts(self, model: ServedModel) -> list[Prompt]:
        raise NotImplementedError

    def options(self) -> Options:
        given = {name: getattr(self, name) for name in _SAME} | self._own_options()
        given |= {
            "num_return_sequences": self.n,
            "seed": self.seed and self.seed % 2**64,
            "stop": [self.stop] if self.stop and isinstance(self.stop, str) else self.stop or None,
            "top_k": 0 if self.top_k == -1 else self.top_k,  # how vLLM's clients turn it off
            "json_schema": self._schema(),
        }
        return Options(**{name: value for name, value in given.items() if value is not None})

    def _own_options(self) -> dict[str, Any]:
        raise NotImplementedError

    def _schema(self) -> str | None:
        form = self.response_format
        if not form:
            return None
        if (form.type == "json_schema") != bool(form.json_schema):
            raise invalid("response_format", "json_schema goes with the type of that name")
        if form.json_schema:
            return json.dumps(form.json_schema.content, ensure_ascii=False)
        return '{"type": "object"}' if form.type == "json_object" else None


class CompletionRequest(GenerationRequest):
    prompt: str | Several[str] | Several[int] | Several[Several[int]]
    logprobs: int | None = Field(None, ge=0, le=limits.MAX_TOP_LOGPROBS)
    best_of: _One = None
    echo: _False = None
    suffix: _Empty = None

    def prompts(self, model: ServedModel) -> list[Prompt]:
        given: Any = self.prompt
        is_one = isinstance(given, str) or (given and isinstance(given[0], int))
        prompts: list[Prompt] = [given] if is_one else given
        return prompts

    def _own_options(self) -> dict[str, Any]:
        return {"logprobs": self.logprobs is not None, "top_logprobs": self.logprobs}


class TextPart(Body):
    type: Literal["text"]
    text: str


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Several[TextPart]
    # Clients send an answer back with these.
    annotations: _Empty = None
    tool_calls: _Empty = None

    def plain(self) -> dict[str, str]:
        given = self.content
        content = given if isinstance(given, str) else "\n".join(part.text for part in given)
        return {"role": "system" if self.role == "developer" else self.role, "content": content}


class ChatRequest(GenerationRequest):
    messages: Several[ChatMessage] = Field(min_length=1, max_length=limits.MAX_MESSAGES)
    max_completion_tokens: int | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    store: _False = None
    metadata: _Empty = None
    parallel_tool_calls: bool | None = Field(None, description="It has no effect without tools.")
    tools: _Empty = None
    tool_choice: _NoTool = None

    def prompts(self, model: ServedModel) -> list[Prompt]:
        """Many clients only chat, so a model with no template, such as T5, gets a turn as text."""
        messages = [message.plain() for message in self.messages]
        if model.manifest.chat_template:
            return [Conversation(messages)]
        if [message["role"] for message in messages] not in (["user"], ["system", "user"]):
            raise invalid(
                "messages", "the model has no chat template, so it takes only one user's turn"
            )
        return ["\n\n".join(message["content"] for message in messages)]

    def _own_options(self) -> dict[str, Any]:
        given = {self.max_tokens, self.max_completion_tokens} - {None}
        if len(given) > 1:
            raise invalid("max_completion_tokens", "differs from max_tokens. Give one of them.")
        own = {"logprobs": self.logprobs, "top_logprobs": self.top_logprobs}
        return own | {"max_tokens": next(iter(given), None)}


class EmbeddingRequest(Body):
    model: str = ""
    priority: _Priority = None
    input: str | Several[str] = Field(description="Text: token ids are not supported.")
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = Field(None, description="Keeps so many of the first numbers.")
    prompt_name: str | None = Field(None, description="One of the model's named prompts.")
    truncate: bool | None = None
    user: str | None = None
