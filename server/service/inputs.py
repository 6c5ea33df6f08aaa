"""The limits on how many inputs a call has, whatever its task and its transport."""

from typing import Any, NamedTuple

from octavo.server.errors import invalid
from octavo.server.limits import MAX_CALL_MESSAGES, MAX_MESSAGES, MAX_PROMPTS, check_count
from octavo.server.tasks.task import Task
from octavo.server.text.chat import Conversation


class InputLimits(NamedTuple):
    inputs: int = MAX_PROMPTS
    messages: int = MAX_CALL_MESSAGES  # in all of its conversations


SERVER_LIMITS = InputLimits()


def checked_inputs(task: Task[Any], most: InputLimits) -> list[Any]:
    """Counts before it reads, since a transport converts each input only when that is read."""
    check_count(task.field, task.inputs, most.inputs)
    inputs, messages = list(task.inputs), 0
    for number, each in enumerate(inputs):
        if isinstance(each, Conversation):
            check_count(f"{task.field_of(number)}.messages", each.messages, MAX_MESSAGES)
            messages += len(each.messages)
    if messages > most.messages:
        raise invalid(task.field, f"have {messages} messages, and the limit is {most.messages}")
    return inputs
