"""OpenAI's messages and tools, and their forms in a chat template, which are transformers'."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from octavo.model.bundle_tokenizer import MAX_CHARACTERS
from octavo.model.errors import quoted
from octavo.server.errors import CallError, invalid
from octavo.server.text.tool_calls import NAME_CHARACTER, read_arguments
from octavo.server.text.tool_prompts import Message
from octavo.server.transports.http.bodies import Body
from octavo.server.transports.http.openai_requests import BLANK_IS_NONE, Several, Unused

_Function = Annotated[Literal["function"], Field(description="The only kind of tool.")]


class FunctionDefinition(Body):
    name: str = Field(
        pattern=f"^{NAME_CHARACTER.pattern}+$", max_length=128, description="What it is called by."
    )
    description: str | None = Field(None, description="Tells the model when to call it.")
    parameters: dict[str, Any] | None = Field(
        None, description="The JSON Schema of its arguments. Without one, it takes none."
    )
    strict: bool | None = Field(
        None, description="Asks for a warning with each call that was not held to the schema."
    )

    def plain(self) -> dict[str, Any]:
        """Templates read all three."""
        parameters = self.parameters or {"type": "object", "properties": {}}
        return {"name": self.name, "description": self.description or "", "parameters": parameters}


class Tool(Body):
    type: _Function
    function: FunctionDefinition = Field(description="What the model is told of it.")
    cache_control: Unused = None


class FunctionName(Body):
    name: str = Field(description="That of one of the tools.")


class NamedTool(Body):
    type: _Function
    function: FunctionName = Field(description="The one to call.")


class EarlierFunctionCall(Body):
    name: str = Field(description="The function that was called.")
    arguments: str = Field("", description="A JSON object, as text.")
    parsed_arguments: Unused = None


class EarlierToolCall(Body):
    id: str = Field(description="What its result gives as tool_call_id.")
    type: _Function = "function"
    function: EarlierFunctionCall = Field(description="What was called, and with what.")
    index: Unused = None

    def plain(self, field: str) -> dict[str, Any]:
        try:
            arguments = read_arguments(self.function.arguments)
        except ValueError as error:
            raise invalid(
                f"{field}.function.arguments", f"must be a JSON object: {error}"
            ) from None
        function = {"name": self.function.name, "arguments": arguments}
        return {"id": self.id, "type": "function", "function": function}


class TextPart(Body):
    type: Literal["text", "refusal"] = Field(
        description="Which of the next two it has. Images, audio and files are not supported."
    )
    text: str | None = Field(None, description="Is joined to the other parts by line breaks.")
    refusal: str | None = Field(None, description="Is read as text.")
    prompt_cache_breakpoint: Unused = None
    cache_control: Unused = None

    @model_validator(mode="after")
    def _has_its_text(self) -> Self:
        if self.model_fields_set & {"text", "refusal"} != {self.type}:
            raise ValueError(f"must have a {self.type}, and no other text")
        return self

    def plain(self) -> str:
        return self.text or self.refusal or ""


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"] = Field(
        description="Whose turn it is. developer is read as system."
    )
    content: str | Several[TextPart] | None = Field(
        None, description="Its text. Only an assistant's may be left out."
    )
    name: str | None = Field(None, description="Who speaks. Few chat templates show it.")
    tool_calls: Annotated[Several[EarlierToolCall] | None, BLANK_IS_NONE] = Field(
        None, description="The calls that an assistant made."
    )
    tool_call_id: str | None = Field(None, description="The call that a tool's message answers.")
    refusal: str | None = Field(None, description="Is read as the content, where there is none.")
    reasoning_content: str | None = Field(None, description="Goes to the chat template.")
    # Clients send an answer back with these.
    annotations: Unused = None
    parsed: Unused = None
    provider_specific_fields: Unused = None
    cache_control: Unused = None

    def plain(self, field: str) -> dict[str, Any]:
        given = self.content
        if given is None and self.role != "assistant":
            raise invalid(f"{field}.content", "is required")
        if self.tool_calls and self.role != "assistant":
            raise invalid(f"{field}.tool_calls", "belong in an assistant's message")
        content = "\n".join(part.plain() for part in given) if isinstance(given, list) else given
        calls = enumerate(self.tool_calls or ())
        # Templates ask whether a message has these at all.
        more = {
            "name": self.name,
            "reasoning_content": self.reasoning_content,
            "tool_calls": [call.plain(f"{field}.tool_calls[{at}]") for at, call in calls],
        }
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": content or self.refusal or "",
            **{name: value for name, value in more.items() if value},
        }


def plain_messages(messages: Sequence[ChatMessage]) -> list[Message]:
    """Each result gets the name of the function that it is from, which some templates show."""
    size = sum(len(c.function.arguments) for each in messages for c in each.tool_calls or ())
    if size > MAX_CHARACTERS:  # JSON within a text has escaped the limits on the body's values
        detail = f"its calls have {size} characters of arguments, and the limit is {MAX_CHARACTERS}"
        raise CallError("INPUT_TOO_LONG", f"the prompt is too long: {detail}", "messages")
    plain: list[Message] = []
    called: dict[str | None, str] = {}
    for number, message in enumerate(messages):
        turn = message.plain(field := f"messages[{number}]")
        called |= {call.id: call.function.name for call in message.tool_calls or ()}
        if message.role == "tool":
            if (answered := message.tool_call_id) not in called:
                fault = "is required" if answered is None else f"{quoted(answered)} is unknown"
                detail = f"{fault}. Give the id of a call in an earlier message."
                raise invalid(f"{field}.tool_call_id", detail)
            turn |= {"tool_call_id": answered, "name": called[answered]}
        plain.append(turn)
    return plain
