"""OpenAI's request for a chat completion, and the conversation and options that it becomes."""

import json
from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import Field

from octavo.model.errors import quoted
from octavo.server import limits
from octavo.server.errors import invalid
from octavo.server.text.chat import Conversation
from octavo.server.text.tool_answers import ToolRules
from octavo.server.text.tool_schemas import calls_or_answer, calls_schema, required_by
from octavo.server.transports.http.openai_messages import (
    ChatMessage,
    FunctionDefinition,
    NamedTool,
    Tool,
    plain_messages,
)
from octavo.server.transports.http.openai_requests import (
    BLANK_IS_NONE,
    Empty,
    GenerationRequest,
    Several,
    Unused,
    about,
    only,
)

MAX_TOOLS = 128
_OWN_VARIABLES = "messages", "tools", "add_generation_prompt", "continue_final_message"


class ChatRequest(GenerationRequest):
    messages: Several[ChatMessage] = Field(
        min_length=1, max_length=limits.MAX_MESSAGES, description="The conversation so far."
    )
    max_completion_tokens: int | None = Field(
        None, description="The same as max_tokens. With neither, the answer runs to its end."
    )
    logprobs: bool | None = Field(None, description=about("logprobs"))
    top_logprobs: int | None = Field(None, description=about("top_logprobs"))
    tools: Annotated[Several[Tool] | None, Field(max_length=MAX_TOOLS), BLANK_IS_NONE] = Field(
        None, description="The functions that the model may call."
    )
    tool_choice: Literal["none", "auto", "required"] | NamedTool = Field(
        "auto", description="Whether the model may call tools, must call some, or must call one."
    )
    parallel_tool_calls: bool = Field(True, description="Allows several calls in one answer.")
    continue_final_message: bool = Field(
        False, description="Goes on from the last message's content, instead of answering it."
    )
    add_generation_prompt: bool | None = Field(
        None, description="Opens the assistant's turn. True, unless the last message is continued."
    )
    chat_template_kwargs: dict[str, Any] | None = Field(
        None, description="More variables for the chat template, such as enable_thinking."
    )
    reasoning_effort: Annotated[Any, only("none")] = Field(
        None, description="Only none, which sets the chat template's enable_thinking to false."
    )
    verbosity: Annotated[Any, only("medium")] = Field(None, description="Only medium.")
    modalities: Annotated[Any, only(["text"], [])] = Field(None, description='Only ["text"].')
    echo: Annotated[Any, only(False)] = Field(None, description="Only false. See /v1/completions.")
    function_call: Annotated[Any, only("none", "auto")] = Field(
        None, description="Only none or auto. See tool_choice."
    )
    functions: Empty = None
    prediction: Unused = None

    def conversation(self) -> Conversation:
        messages = plain_messages(self.messages)
        if self.continue_final_message and self.add_generation_prompt:
            raise invalid("add_generation_prompt", "cannot be combined with continue_final_message")
        variables = {"enable_thinking": False} if self.reasoning_effort else {}
        variables |= self.chat_template_kwargs or {}
        if taken := [name for name in _OWN_VARIABLES if name in variables]:
            raise invalid(f"chat_template_kwargs.{taken[0]}", "belongs at the top of the body")
        shown = self.tools if self.tools and self._functions_to_call() else []
        return Conversation(
            messages,
            tools=[{"type": "function", "function": tool.function.plain()} for tool in shown],
            has_calls=any(message.tool_calls for message in self.messages),
            adds_generation_prompt=self.add_generation_prompt is not False,
            is_continued=self.continue_final_message,
            variables=variables,
        )

    def tool_rules(self) -> ToolRules | None:
        """None where no tool may be called."""
        if not (functions := self._functions_to_call()):
            return None
        return ToolRules(
            {each.name: required_by(each.parameters or {}) for each in functions},
            self._is_parallel,
            unchecked={each.name for each in functions if each.strict and not self.must_call},
        )

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("none", "auto")

    @property
    def _is_parallel(self) -> bool:
        return self.parallel_tool_calls and not isinstance(self.tool_choice, NamedTool)

    def _functions_to_call(self) -> list[FunctionDefinition]:
        choice, functions = self.tool_choice, [tool.function for tool in self.tools or ()]
        if choice == "none":
            return []
        for name, count in Counter(each.name for each in functions).items():
            if count > 1:
                raise invalid("tools", f"{count} are named {quoted(name)}")
        if isinstance(choice, NamedTool):
            functions = [each for each in functions if each.name == choice.function.name]
            if not functions:
                raise invalid("tool_choice", f"{quoted(choice.function.name)} is not in tools")
        if self.must_call and not functions:
            raise invalid("tool_choice", "needs tools")
        return functions

    def _own_options(self) -> dict[str, Any]:
        given = {self.max_tokens, self.max_completion_tokens} - {None}
        if len(given) > 1:
            raise invalid("max_completion_tokens", "differs from max_tokens. Give one of them.")
        own = {"logprobs": self.logprobs, "top_logprobs": self.top_logprobs}
        return own | {"max_tokens": next(iter(given), None)} | self._tool_options()

    def _tool_options(self) -> dict[str, Any]:
        """A schema for the answer alone would keep the model from calling any tool."""
        functions, answer = self._functions_to_call(), self.answer_schema()
        if functions and (self.regex is not None or self.choices):
            raise invalid("choices" if self.choices else "regex", "cannot be combined with tools")
        if not functions or (answer is None and not self.must_call):
            return {}
        schema = calls_schema([each.plain() for each in functions], self._is_parallel)
        if answer is not None and not self.must_call:
            schema = calls_or_answer(schema, answer)
        return {"json_schema": json.dumps(schema, ensure_ascii=False)}
