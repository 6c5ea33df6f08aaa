"""The one shape of a task, and what the service lends it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from octavo.engine.jobs import J, Update
from octavo.server.models.served_model import ServedModel

Result = TypeVar("Result")
Other = TypeVar("Other")

# Where work is done: on the event loop, or on the threads that read inputs, compile grammars or
# write replies. Those are apart so that a finished reply never waits for others' inputs.
Lane = Literal["loop", "worker", "compiler", "writer"]
# One text this short is tokenized in less time than it takes to reach another thread.
SHORT_INPUT = 512


class Caller(NamedTuple):
    """What each of a call's jobs is stamped with."""

    arrival: float
    deadline: float
    owner: bytes


class Demand(NamedTuple):
    """Places in the model's queue."""

    needed: int  # the call is refused without these
    useful: int = 0  # it gets up to this many, while the queue has room to spare


class Lease(Protocol):
    """An admitted call's use of its model."""

    @property
    def places(self) -> int:
        """The jobs that it may have in the engine at once."""

    def submit(self, jobs: list[J]) -> AbstractContextManager[AsyncIterable[list[Update[J]]]]:
        """Leaving the block, for any reason, cancels what is left of the jobs."""

    async def complete(self, task: "Task[Other]") -> Other:
        """Runs a part of the work that is a task itself, in this one's places and lanes."""

    def count_input(self, tokens: int) -> None:
        """For input that no job carries."""


class Task(ABC, Generic[Result]):
    """The service checks its inputs, admits it, and has it `prepare`, `run` and `finish`."""

    name: ClassVar[str | None] = None  # what its model must offer. With None any model will do.
    field: ClassVar[str] = "inputs"  # the request's field that has them, for errors to name

    def __init__(self, model: ServedModel, inputs: Sequence[Any]) -> None:
        self.model = model
        self.inputs = inputs

    def field_of(self, number: int) -> str:
        return f"{self.field}[{number}]"

    def places(self) -> int:
        """The fewest that it needs. It holds them before any work is spent on it."""
        return 1

    @property
    def input_lane(self) -> Lane:
        """Where `prepare` runs."""
        first = self.inputs[0]
        is_short = len(self.inputs) == 1 and isinstance(first, str) and len(first) <= SHORT_INPUT
        return "loop" if is_short else "worker"

    @property
    def output_lane(self) -> Lane:
        """Where `finish` runs, and the reply is written."""
        return "loop" if self.input_lane == "loop" else "writer"

    @abstractmethod
    def prepare(self, caller: Caller) -> Demand:
        """Tokenizes the inputs."""

    @abstractmethod
    async def run(self, lease: Lease) -> None:
        """Has the model do its part. It runs on the event loop."""

    @abstractmethod
    def finish(self) -> Result: ...
