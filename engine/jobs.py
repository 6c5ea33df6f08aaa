"""The records that pass between the service and the engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Generic, Literal, NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from octavo.engine.backend import Limits
from octavo.engine.sources import Source

FinishReason = Literal["stop", "length"]
Priority = Literal["low", "normal", "high"]
WEIGHTS: dict[Priority, int] = {"low": 1, "normal": 4, "high": 16}  # of the time, if all want it


class StopMatcher(Protocol):
    """Follows one sequence's text, so that the engine needs no tokenizer to stop on a string."""

    @property
    def signatures(self) -> NDArray[np.uint64]:
        """For each token of the model."""

    @property
    def mask(self) -> int:
        """A token whose signature has none of these bits cannot stop it, and may be shown later."""

    def stops_in(self, tokens: Sequence[int]) -> bool: ...

    def fork(self) -> Self: ...


class Constraint(Protocol):
    """Follows one sequence through a grammar."""

    mask: bytes  # for each token, not 0 if it may come next

    def accept(self, token: int) -> None: ...


class ConstraintError(Exception):
    """The grammar has no way on, or has passed a limit."""

    def __init__(self, option: str, cause: str) -> None:
        super().__init__(option, cause)
        self.option, self.cause = option, cause


class TimestampRules(NamedTuple):
    """By these, `search/timestamps.py` holds an answer to segments."""

    text_end: int  # all tokens below it are text
    first: int  # it and all above are timestamps
    latest_first: int  # that an answer may start with
    begun: int = 0  # the tokens of the answer that are at the end of the prompt


class Decoding(NamedTuple):
    """How to choose tokens, with every default already applied.

    A field that has the name of a generation option gets that option's value.
    """

    max_tokens: int
    min_tokens: int = 0
    end_tokens: frozenset[int] = frozenset()
    forced_first_token: int | None = None
    forced_last_token: int | None = None
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: tuple[tuple[int, float], ...] = ()  # of distinct tokens
    no_repeat_ngram_size: int = 0
    num_beams: int = 1
    num_results: int = 1  # of a beam search
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    renormalizes: bool = False
    logprobs: bool = False
    top_logprobs: int = 0
    scored_tokens: int = 0  # at the prompt's end, whose log-probabilities are wanted; never all
    first_bans: tuple[int, ...] = ()  # tokens that the answer does not start with
    timestamps: TimestampRules | None = None
    wants_score: bool = False  # beams always have one


@dataclass(slots=True)
class Progress:
    """How far a call's jobs have come. Once they are the engine's, only it writes here."""

    has_started: bool = False
    is_late: bool = False  # it was set aside, to run only where there is time to spare
    is_on_trial: bool = False  # there was room, so its answer was taken to be short
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Caller:
    """The jobs of one call have the same one, and share that call's part of the steps."""

    arrival: float = 0.0  # on the monotonic clock, as is the deadline
    deadline: float = math.inf
    owner: bytes = b""  # a job reuses cached pages only from jobs of the same owner
    key: str = ""  # the name that it is given a fair share under
    priority: Priority = "normal"
    progress: Progress = field(default_factory=Progress)
    number: int = field(default_factory=count().__next__)  # names it in another process


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """One prompt to continue: once, or by one beam search."""

    prompt: list[int]  # for an encoder-decoder, the start token
    decoding: Decoding
    source: Source = ()
    seed: int | None = None
    stop: StopMatcher | None = None
    streams: bool = False
    caller: Caller = field(default_factory=Caller)
    constraint: Constraint | None = None  # not with beams
    # Another job of its call has the same source, just before it. It is started first, while that
    # is still in the cache, and the source is counted once.
    rereads: bool = False
    arrival: float | None = None  # where it is made long after its call's, for the metrics

    @property
    def waits_since(self) -> float:
        return self.caller.arrival if self.arrival is None else self.arrival

    @property
    def input_tokens(self) -> int:
        return len(self.prompt if self.rereads else self.source or self.prompt)

    def worst_case_pages(self, limits: Limits) -> int:
        """With nothing shared. A job that needs more than the cache has must not be added."""
        longest = len(self.prompt) + self.decoding.max_tokens - 1  # the last token is never run
        pages_for = limits.pages_for
        return pages_for(len(self.source)) + self.decoding.num_beams * pages_for(longest)


class Logprobs(NamedTuple):
    chosen: float
    top: list[tuple[int, float]]


class Output(NamedTuple):
    """The tokens of a sequence that were not reported before."""

    tokens: list[int]
    logprobs: list[Logprobs]
    finish_reason: FinishReason | None
    score: float | None = None  # of a beam, or else the mean log-probability among allowed tokens


@dataclass(frozen=True, slots=True, eq=False)
class EncodingJob:
    """One input to an encoder-only model."""

    tokens: list[int]
    types: list[int]
    caller: Caller = field(default_factory=Caller)
    mask: int | None = None  # the place of a token whose logits it wants, in place of its rows

    @property
    def input_tokens(self) -> int:
        return len(self.tokens)


J = TypeVar("J", Job, EncodingJob)


class Update(NamedTuple, Generic[J]):
    job: J
    outputs: Sequence[Output] = ()  # best first
    cached_tokens: int = 0  # of the source and the prompt, found in the prefix cache
    encoded: Any = None  # an encoder's rows, which the engine never looks into
    error: Exception | None = None
    started: float = math.inf  # when its first step began
    first_token: float = math.inf
    prompt_logprobs: Sequence[Logprobs] = ()  # of its scored tokens, in its first update

    @property
    def is_last(self) -> bool:
        return not self.outputs or self.outputs[0].finish_reason is not None


class EngineFailedError(Exception):
    """The job's engine no longer gives right answers."""


class DeadlinePassedError(Exception):
    """The job's deadline passed while it waited."""
