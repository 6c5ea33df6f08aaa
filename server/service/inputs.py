"""The limits on how many inputs a call has, whatever its task and its transport."""

from typing import Any

from octavo.server.errors import invalid
from octavo.server.limits import MAX_CALL_MESSAGES, MAX_MESSAGES, MAX_PROMPTS, check_count
from octavo.server.tasks.task import Task
from octavo.server.text.chat import Conversation


def checked_inputs(task: Task[Any]) -> list[Any]:
    """Counts before it reads, since a transport converts each input only when that is read."""
    check_count(task.field, task.inputs, MAX_PROMPTS)
    inputs, messages = list(task.inputs), 0
    for number, each in enumerate(inputs):
        if isinstance(each, Conversation):
            check_count(f"{task.field_of(number)}.messages", each.messages, MAX_MESSAGES)
            messages += len(each.messages)
    if messages > MAX_CALL_MESSAGES:
        raise invalid(task.field, f"have {messages} messages, and the limit is {MAX_CALL_MESSAGES}")
    return inputs
