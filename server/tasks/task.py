"""The one shape of a task, and what the service lends it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

from octavo.engine.jobs import Caller, EncodingJob, J, Job, Update
from octavo.server.models.served_model import ServedModel
from octavo.server.warnings import CallWarning

Result = TypeVar("Result")
Other = TypeVar("Other")

# Where work is done: on the event loop, or on the threads that read small or large inputs, compile
# grammars or write replies. Those are apart so that none of them waits for another kind.
Lane = Literal["loop", "worker", "bulk", "compiler", "writer"]
# One text this short is tokenized in less time than it takes to reach another thread.
SHORT_INPUT = 512
_SAMPLE = 32


class Demand(NamedTuple):
    """The work that a task has for the engine, by which the service admits it."""

    jobs: Sequence[Job | EncodingJob] = ()
    total: int = 0  # of its jobs, where those are only a sample
    is_serial: bool = False  # each waits for the one before, so one replica takes them all


def sample_of(items: Sequence[Other]) -> Sequence[Other]:
    return items[:: -(-len(items) // _SAMPLE)] if items else items


class Lease(Protocol):
    """An admitted call's use of its model."""

    def submit(self, jobs: list[J]) -> AbstractContextManager[AsyncIterable[list[Update[J]]]]:
        """They go in waves. Leaving the block, for any reason, cancels what is left of the jobs."""

    async def complete(self, task: "Task[Other]") -> Other:
        """Runs a part of the work that is a task itself, in this one's places and lanes."""

    async def work(self, function: Callable[[], Other]) -> Other:
        """Runs it as the task's `prepare` is run."""

    def count_input(self, tokens: int) -> None:
        """For input that no job carries."""

    def count_audio(self, seconds: float) -> None: ...


class Task(ABC, Generic[Result]):
    """The service checks its inputs, admits it, and has it `prepare`, `run` and `finish`."""

    name: ClassVar[str | None] = None  # what its model must offer. With None any model will do.
    field: ClassVar[str] = "inputs"  # the request's field that has them, for errors to name
    is_streamed = False

    def __init__(self, model: ServedModel, inputs: Sequence[Any]) -> None:
        self.model = model
        self.inputs = inputs
        self.warnings: list[CallWarning] = []

    def field_of(self, number: int) -> str:
        return f"{self.field}[{number}]"

    def job_count(self) -> int:
        """The jobs that `prepare` will make. The queue has room for them before it does."""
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
