"""OpenAI's requests, and the service's records that they become. Chat has its own file."""

import json
import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, create_model, field_validator

from octavo.model.errors import quoted
from octavo.proto.v1.options import OPTION_FIELDS, OptionField, Options
from octavo.server import limits
from octavo.server.errors import invalid
from octavo.server.text.prompts import Prompt
from octavo.server.transports.http.bodies import Body

T = TypeVar("T")
Several = Annotated[list[T], Field(fail_fast=True)]

_TOKEN_ID = re.compile(r"0|[1-9][0-9]{0,8}")


def only(*harmless: object) -> AfterValidator:
    """For a parameter that we lack, and that clients send with a value which asks for nothing."""

    def check(value: object) -> object:
        if value is not None and value not in harmless:
            raise ValueError("is not supported. Leave it out.")
        return value

    return AfterValidator(check)


# Some languages write an empty map and an empty list alike.
BLANK_IS_NONE = BeforeValidator(lambda value: None if value in ([], {}, "") else value)
Empty = Annotated[Any, only([], {}, ""), Field(description="Not supported, unless it is empty.")]
Unused = Annotated[Any, Field(description="Accepted, and not used.")]


class OpenAiRequest(Body):
    model: str = Field("", description="Its name, which may be left out if there is only one.")
    priority: str | None = Field(None, description="low, normal or high.")
    # None of these can change an answer, and gateways add them to calls of any kind.
    user: Unused = None
    safety_identifier: Unused = None
    metadata: Unused = None
    store: Unused = None
    service_tier: Unused = None
    prompt_cache_key: Unused = None
    prompt_cache_retention: Unused = None
    prompt_cache_options: Unused = None


class StreamOptions(Body):
    include_usage: bool | None = Field(
        default=None, description="Ends with an event that has the usage."
    )
    continuous_usage_stats: bool | None = Field(
        default=None, description="Puts the usage in each event."
    )
    include_obfuscation: Unused = None


class JsonSchema(Body):
    name: str | None = Field(None, description="Accepted, and not used.")
    description: str | None = Field(None, description="Accepted, and not used.")
    strict: bool | None = Field(None, description="The schema is always enforced.")
    content: dict[str, Any] = Field(alias="schema", description="The JSON Schema of the answer.")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"] = Field(
        description="Any text, any JSON object, or JSON that fits json_schema."
    )
    json_schema: JsonSchema | None = Field(None, description="Goes with the type of that name.")


def _declare(name: str, option: OptionField) -> tuple[Any, Any]:
    kind: Any = option.kind
    if option.is_repeated:  # the service would take no choices for any text
        least = 1 if name == "choices" else None
        return Several[kind] | None, Field(None, min_length=least, description=option.about)
    return kind | None, Field(None, description=option.about)


# OpenAI has its own names or forms for these. Every other option keeps the service's.
_OWN_FORMS = {
    *("num_return_sequences", "seed", "stop", "json_schema", "logprobs", "top_logprobs"),
    *("logit_bias", "echo"),
}
_SAME: Any = {
    name: _declare(name, each) for name, each in OPTION_FIELDS.items() if name not in _OWN_FORMS
}
_SameOptions: Any = create_model("_SameOptions", __base__=OpenAiRequest, **_SAME)


def about(option: str) -> str:
    return OPTION_FIELDS[option].about


class GenerationRequest(_SameOptions):  # type: ignore[misc]
    n: int | None = Field(None, description=about("num_return_sequences"))
    seed: int | None = Field(None, ge=-(2**63), lt=2**64, description=about("seed"))
    stop: str | Several[str] | None = Field(None, description=about("stop"))
    logit_bias: Annotated[dict[str, float] | None, BLANK_IS_NONE] = Field(
        None, description=about("logit_bias")
    )
    stream: bool | None = Field(None, description="Sends the answer as events, as it is written.")
    stream_options: StreamOptions | None = Field(None, description="What a stream also sends.")
    response_format: ResponseFormat | None = Field(None, description="Holds the answer to JSON.")

    @field_validator("logit_bias")
    @classmethod
    def _has_token_ids(cls, given: dict[str, float] | None) -> dict[str, float] | None:
        for key in given or ():
            if not _TOKEN_ID.fullmatch(key):
                raise ValueError(f"each key must be a token id, and {quoted(key)} is not")
        return given

    def options(self) -> Options:
        given = {name: getattr(self, name) for name in _SAME}
        given |= {
            "num_return_sequences": self.n,
            "seed": self.seed and self.seed % 2**64,
            "stop": [self.stop] if self.stop and isinstance(self.stop, str) else self.stop or None,
            "top_k": 0 if self.top_k == -1 else self.top_k,  # how vLLM's clients turn it off
            "logit_bias": {int(k): bias for k, bias in (self.logit_bias or {}).items()} or None,
        }
        if self.top_p == 0:  # unlike a temperature of 0, this still allows n
            given |= {"top_p": None, "top_k": 1}
        if (schema := self.answer_schema()) is not None:
            given["json_schema"] = json.dumps(schema, ensure_ascii=False)
        given |= self._own_options()
        return Options(**{name: value for name, value in given.items() if value is not None})

    def answer_schema(self) -> dict[str, Any] | None:
        form = self.response_format
        if not form:
            return None
        if (form.type == "json_schema") != bool(form.json_schema):
            raise invalid("response_format", "json_schema goes with the type of that name")
        if form.json_schema:
            return form.json_schema.content
        return {"type": "object"} if form.type == "json_object" else None

    def _own_options(self) -> dict[str, Any]:
        raise NotImplementedError


class CompletionRequest(GenerationRequest):
    prompt: str | Several[str] | Several[int] | Several[Several[int]] = Field(
        description="A text or its token ids, or a list of either."
    )
    logprobs: int | None = Field(
        None,
        ge=0,
        le=limits.MAX_TOP_LOGPROBS,
        description="Returns each token's log-probability, and this many of the best tokens.",
    )
    echo: bool | None = Field(None, description=about("echo"))
    best_of: int | None = Field(None, description="Not supported, unless it is 1 or equals n.")
    suffix: Empty = None

    def prompts(self) -> list[Prompt]:
        given: Any = self.prompt
        is_one = isinstance(given, str) or (given and isinstance(given[0], int))
        prompts: list[Prompt] = [given] if is_one else given
        return prompts

    def _own_options(self) -> dict[str, Any]:
        if self.best_of not in (None, 1, self.n):
            raise invalid("best_of", "is not supported, unless it equals n. Use num_beams.")
        own = {"logprobs": self.logprobs is not None, "top_logprobs": self.logprobs}
        return own | {"echo": self.echo}


class EmbeddingRequest(OpenAiRequest):
    input: str | Several[str] = Field(description="A text or a list of them, but no token ids.")
    encoding_format: Literal["float", "base64"] | None = Field(
        None, description="A list of numbers, or their bytes as little-endian float32."
    )
    dimensions: int | None = Field(None, description="Keeps so many of the first numbers.")
    prompt_name: str | None = Field(None, description="One of the model's named prompts.")
    truncate: bool | None = Field(None, description=about("truncate"))

    @field_validator("input", mode="before")
    @classmethod
    def _is_text(cls, given: object) -> object:
        """Clients send the ids of OpenAI's tokenizer, which would be other words here."""
        first = given
        while isinstance(first, list) and first:
            first = first[0]
        if type(first) is int and isinstance(given, list):
            raise ValueError(
                "must be text, not token ids. In LangChain, pass "
                "check_embedding_ctx_length=False to OpenAIEmbeddings."
            )
        return given
