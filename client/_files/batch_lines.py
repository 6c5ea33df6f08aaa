"""From a batch job's line, with the job's flags as its defaults, to a request."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from octavo.client._files.batch_tasks import INPUT_TYPES, TASKS, TEXT_NAMES, Fields, Task
from octavo.client._files.json_lines import Line, by_plain_names, parse, plain_name
from octavo.proto.v1 import inference_pb2 as pb

_IDS = "id", "custom_id"
_OF_ANY_TASK = "model", "task", "priority"


class LineError(ValueError):
    """`reason` is one that the server gives, or INVALID_JSON."""

    def __init__(self, reason: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.reason, self.field = reason, field


class Call(NamedTuple):
    name: str  # of its task
    task: Task
    request: Any
    own_fields: Container[str]  # those that the line gave


@dataclass(slots=True)
class Entry:
    """A line on its way through the job."""

    number: int
    ids: Fields = field(default_factory=dict)
    call: Call | None = None


class LineReader:
    """`flags` has a default for any of a line's fields. One that can apply to none is refused."""

    def __init__(self, models: Sequence[pb.Model], flags: Mapping[str, Any]) -> None:
        self._tasks = {model.name: [*model.tasks, "tokenize"] for model in models}
        self._flags = dict(flags)
        if "model" not in flags and len(models) == 1:
            self._flags["model"] = models[0].name
        if "task" not in flags and flags.keys() & {"target", "source"}:
            self._flags["task"] = "translate"
        self._defaults = {name: self._defaults_of(name) for name in TASKS}
        self._check_flags()

    def read(self, line: Line, entry: Entry) -> None:
        """Gives the entry its ids, which even a bad line keeps, and then its call."""
        try:
            fields = _fields_of(parse(line))
        except ValueError as error:
            raise LineError("INVALID_JSON", f"The line {error}") from None
        entry.ids = {name: _checked_id(name, fields.pop(name)) for name in _IDS if name in fields}
        if "body" in fields and "url" in fields:
            # Its fields look like ours, but have other types and defaults.
            raise _invalid("body", "is of OpenAI's batch format. Give prompt or messages instead.")
        entry.call = self._call(fields)

    def _call(self, fields: Fields) -> Call:
        model, name, priority = (self._take_word(fields, each) for each in _OF_ANY_TASK)
        offered = self._tasks_of(model)
        name = plain_name(name) if name else _likely_task(offered, fields, self._defaults)
        self._check_offered(model, name)
        task, own = TASKS[name], _checked(name, fields)
        try:
            request = task.request(model=model, priority=priority, **self._defaults[name] | own)
        except (TypeError, ValueError) as error:
            raise LineError("INVALID_FIELD", str(error)[:500]) from None
        return Call(name, task, request, {*own})

    def _take_word(self, fields: Fields, name: str) -> str:
        if not isinstance(value := fields.pop(name, "") or self._flags.get(name, ""), str):
            raise _invalid(name, "must be a string")
        return value

    def _tasks_of(self, model: str) -> list[str]:
        if model in self._tasks:
            return self._tasks[model]
        served = f"This server has {', '.join(self._tasks)}."
        if not model:
            raise _invalid("model", f"must be named, by --model or in each line. {served}")
        raise LineError("UNKNOWN_MODEL", f"model: {model[:80]!r} is unknown. {served}", "model")

    def _check_offered(self, model: str, task: str) -> None:
        if task not in TASKS or task not in self._tasks_of(model):
            offered = ", ".join(each for each in self._tasks[model] if each in TASKS)
            message = f"{model} has no task {task[:80]!r}. It has {offered}."
            if "transcribe" in self._tasks[model]:
                message = (
                    f"{model} hears recordings, which lines cannot hold. Use octavo transcribe."
                )
            raise LineError("UNSUPPORTED_TASK", message, "task")

    def _defaults_of(self, task: str) -> Fields:
        # The flag is a language, and a score's `target` is a text.
        names = () if task == "score" else TASKS[task].options
        return {name: value for name, value in self._flags.items() if name in names}

    def _check_flags(self) -> None:
        model, task = self._flags.get("model"), self._flags.get("task")
        offered = [self._tasks_of(model)] if model else self._tasks.values()
        if model and task:
            self._check_offered(model, task)
        tasks = [task] if task else [name for name in TASKS if any(name in x for x in offered)]
        for name in self._flags.keys() - {*_OF_ANY_TASK}:
            if not any(name in self._defaults[each] for each in tasks):
                raise ValueError(f"The flag for {name} does not apply to {', '.join(tasks)}")
        for name in tasks:  # a number that is too large for the wire would fail in every line
            TASKS[name].request(
                model="",
                priority=None,
                **{each: [] if each == "documents" else "" for each in TASKS[name].inputs},
                **self._defaults[name],
            )


def _likely_task(offered: list[str], fields: Fields, defaults: Mapping[str, Fields]) -> str:
    """A language that is null still speaks for a translation, which then asks for it."""
    has_prompt = fields.get("prompt") or fields.get("messages")
    if "translate" in offered and not has_prompt and ("target" in fields or "source" in fields):
        return "translate"
    if "rerank" in offered and (fields.get("query") or fields.get("documents")):
        return "rerank"
    return max(offered, key=lambda task: len(defaults.get(task, ())))  # so that no flag is lost


def _fields_of(value: Any) -> Fields:
    if isinstance(value, str):
        return {"text": value}
    if not isinstance(value, dict):
        raise ValueError("must be a JSON object or a string")
    return by_plain_names(value)


def _checked_id(name: str, value: Any) -> Any:
    try:
        is_kept = from_json(to_json(value, inf_nan_mode="null")) == value
    except ValueError:
        is_kept = False
    if not is_kept:  # as for NaN, or half of a surrogate pair
        raise _invalid(name, "cannot be written back as it was given")
    return value


def _checked(task: str, fields: Fields) -> Fields:
    """The fields by the names that the task has for them, with values of the right types."""
    checks, inputs, checked = _checks_of(task), TASKS[task].inputs, {}
    for given, value in fields.items():
        if value is None:
            continue
        if given not in checks:
            raise _unknown(task, given)
        name, check = checks[given]
        if name == "logprobs" and type(value) is int:  # in OpenAI's API, 0 asks for them
            raise _invalid(given, "must be true or false. top_logprobs takes a number.")
        if name in checked:
            raise _invalid(given, f"is a second {name} in one line")
        try:
            checked[name] = check.validate_python(value)
        except ValidationError as error:
            raise _invalid(given, _explained(error)) from None
        if isinstance(value, bool) and not isinstance(checked[name], bool):
            raise _invalid(given, "must be a number")
    for name in inputs:
        if name not in checked:
            raise _invalid(name, f"is missing, and {task} needs it")
    return checked


@cache
def _checks_of(task: str) -> dict[str, tuple[str, TypeAdapter[Any]]]:
    """For each name that a line may use, the field that it stands for, and that one's type."""
    inputs, options = TASKS[task].inputs, TASKS[task].options
    kinds = {name: (name, INPUT_TYPES[name]) for name in inputs}
    if inputs[0] in TEXT_NAMES:
        kinds |= dict.fromkeys(TEXT_NAMES, kinds[inputs[0]])
    if inputs[0] == "prompt":
        kinds["messages"] = "prompt", INPUT_TYPES["messages"]
    kinds |= {name: (name, kind) for name, kind in options.items()}
    return {given: (name, TypeAdapter(kind)) for given, (name, kind) in kinds.items()}


def _explained(error: ValidationError) -> str:
    first = error.errors(include_input=False, include_url=False)[0]
    # A place in a list or an object says where. The branches of a union do not.
    is_union = len({each["loc"][:1] for each in error.errors()}) > 1
    place = "".join(f"[{each!r:.40}]" for each in (() if is_union else first["loc"]))
    cause = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"{place} {cause[0].lower()}{cause[1:]}".lstrip()


def _unknown(task: str, name: str) -> LineError:
    if others := [other for other in TASKS if name in _checks_of(other)]:
        advice = f"It is one of {' and '.join(others)}: set the task."
    elif like := get_close_matches(name, [*_checks_of(task), *_IDS, *_OF_ANY_TASK], 1):
        advice = f"Did you mean {like[0]}?"
    else:
        advice = f"It needs {' and '.join(TASKS[task].inputs)}, and keeps id and custom_id."
    return _invalid(name, f"is no field of {task}. {advice}")


def _invalid(name: str, message: str) -> LineError:
    name = name[:80].encode(errors="backslashreplace").decode()
    return LineError("INVALID_FIELD", f"{name}: {message}", name)
