"""What passes between the server and a replica's process: pickled batches, each after its length.

Both ends are the same installed code. What is sent for every job is a plain tuple, which pickles
several times faster than a class.
"""

import pickle
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from octavo.engine.backend import Limits
from octavo.engine.jobs import Caller, Decoding, EncodingJob, Job, Output, Progress, Update
from octavo.engine.scheduling.costs import Learned
from octavo.engine.scheduling.lengths import LengthTable
from octavo.server.errors import CallError, as_call_error
from octavo.server.models.replicas.base import AnyJob, Report
from octavo.server.models.replicas.engines import HostSettings
from octavo.server.text.grammars import Grammar
from octavo.server.text.stream import TextRecipe, TextStream

LENGTH = struct.Struct("<Q")
SUBMIT, CANCEL, EXPECT, LOAD, UNLOAD, RESIZE = range(6)  # an order starts with one of these
Flat = tuple[Any, ...]


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


class Start(NamedTuple):
    """The first that a process gets. All later ones are lists of orders."""

    name: str
    server_pid: int
    host: HostSettings


class Opened(NamedTuple):
    limits: Limits
    pages: int
    budget: int  # in pages
    cache_bytes: int


class Loaded(NamedTuple):
    """Its answer to a LOAD. It also sends lists of updates, and a `Status` now and then."""

    outcomes: Mapping[int, Opened | str]  # or why it did not
    status: "Status"


class EngineStatus(NamedTuple):
    report: Report
    costs: Learned
    lengths: tuple[int, LengthTable]
    has_failed: bool


class Status(NamedTuple):
    engines: Mapping[int, EngineStatus]
    progress: Sequence[tuple[int, Flat]]  # of each call, by the number of one of its jobs
    step_started: float  # on the monotonic clock, which processes share
    is_leaving: bool


def flatten_progress(progress: Progress) -> Flat:
    return progress.has_started, progress.is_late, progress.input_tokens, progress.output_tokens


def restore_progress(progress: Progress, flat: Flat) -> None:
    progress.has_started, progress.is_late, progress.input_tokens, progress.output_tokens = flat


def flatten_caller(caller: Caller) -> Flat:
    terms = caller.arrival, caller.deadline, caller.owner, caller.key, caller.priority
    return caller.number, terms, caller.progress.is_on_trial, flatten_progress(caller.progress)


def restore_caller(flat: Flat) -> Caller:
    number, terms, is_on_trial, progress = flat
    caller = Caller(*terms, Progress(is_on_trial=is_on_trial), number)  # type: ignore[call-arg]
    restore_progress(caller.progress, progress)
    return caller


def flatten_job(job: AnyJob) -> Flat:
    """It ends with its grammar's recipe, if it has one."""
    if isinstance(job, EncodingJob):
        return job.tokens, job.types, job.mask, None
    stop = job.stop.recipe if isinstance(job.stop, TextStream) else None
    grammar = job.constraint.recipe if isinstance(job.constraint, Grammar) else None
    terms = job.seed, job.streams, job.rereads, job.arrival
    return job.prompt, (*job.decoding,), job.source, *terms, stop, grammar


def restore_job(
    flat: Flat,
    caller: Caller,
    follow_text: Callable[[TextRecipe], TextStream],
    compile_grammar: Callable[..., Grammar],
) -> Job:
    prompt, decoding, source, seed, streams, rereads, arrival, stop, grammar = flat
    stop, constraint = stop and follow_text(stop), grammar and compile_grammar(*grammar).fork()
    decoding = Decoding._make(decoding)
    return Job(prompt, decoding, source, seed, stop, streams, caller, constraint, rereads, arrival)


def flatten_update(number: int, update: Update[Any]) -> Flat:
    _, outputs, cached_tokens, encoded, error, *rest = update
    refusal = as_call_error(error) if error else None  # not every exception can be pickled
    cause = refusal and (refusal.reason, refusal.detail, refusal.field)
    return number, [*map(tuple, outputs)], cached_tokens, encoded, cause, *rest


def restore_update(job: Any, flat: Flat) -> Update[Any]:
    _, outputs, cached_tokens, encoded, cause, *rest = flat
    outputs, error = [*map(Output._make, outputs)], cause and CallError(*cause)
    return Update(job, outputs, cached_tokens, encoded, error, *rest)
