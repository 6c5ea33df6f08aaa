"""Runs a batch job: a call for each line, many at once, and their results in the lines' order."""

import asyncio
import heapq
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from octavo.client._connection import open_stub
from octavo.client._files.batch_input import BatchInput
from octavo.client._files.batch_lines import Call, Entry, LineError, LineReader
from octavo.client._files.batch_output import Origin, Output, Record, Tally, as_record
from octavo.client._files.batch_tasks import Fields, members
from octavo.client._files.json_lines import Line
from octavo.client._files.patience import GONE, PAUSE_SECONDS, Patience
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.status import DETAILS_TRAILER

# No line is read while the requests and results that wait come to this much.
_WINDOW_BYTES, _BYTES_AN_ENTRY = 2**25, 1024
_GROWTH = 0.25  # open calls that each answer adds, after a refusal has lowered their number
_STEP_ATTEMPTS = 3  # a step that fails takes all of its requests with it
_TRIAL_LINES = 100
_LIST_SECONDS = 30
_FAULTS_OF_A_LINE = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED
_CHANGED = "The server now has another model as {}. Bring back the first, or start a new job."


@dataclass(frozen=True)
class Settings:
    flags: Mapping[str, Any]  # defaults for the fields of each line
    concurrency: int
    timeout: float | None
    patience: float


class Connection:
    def __init__(self, open_channel: Callable[[], Any], api_key: str | None) -> None:
        self._open_channel, self._api_key = open_channel, api_key
        self._open()

    async def reopen(self) -> None:
        await self.close()
        self._open()

    async def close(self) -> None:
        await self._channel.close()

    async def list_models(self, timeout: float | None) -> list[pb.Model]:
        reply = await self.stub.ListModels(pb.ListModelsRequest(), timeout=timeout or _LIST_SECONDS)
        return [*reply.models]

    def _open(self) -> None:
        self._channel = self._open_channel()
        self.stub = open_stub(self._channel, self._api_key)


@dataclass(slots=True)
class _Place:
    """A line's place in the window, from when it is read until it is written."""

    entry: Entry
    size: int = 0
    failed_steps: int = 0
    record: Record | None = None
    blames_settings: bool = False


class BatchJob:
    def __init__(self, connection: Connection, models: list[pb.Model], settings: Settings) -> None:
        self._connection, self._settings = connection, settings
        self._reader = LineReader(models, settings.flags)
        self._digests = {model.name: model.digest for model in models}
        self._patience, self._limit = Patience(settings.patience), float(settings.concurrency)
        self._window: deque[_Place] = deque()
        self._window_bytes = 0
        self._refused: list[tuple[int, _Place]] = []  # a heap, so that the oldest goes first
        self._open: dict[int, asyncio.Task[None]] = {}  # by line
        self._ended: asyncio.Queue[tuple[_Place, Any]] = asyncio.Queue()
        self._is_stalled = False  # the last call that was open has been turned away
        self._is_disconnected = False
        self._is_proven = False  # some line has had an answer with these settings

    async def run(
        self, source: BatchInput, output: Output, on_progress: Callable[[Tally], None]
    ) -> None:
        """`on_progress` is first called with what an earlier run has done."""
        flags = {name: each for name, each in self._settings.flags.items() if name != "priority"}
        lines = source.lines()
        output.resume(Origin(source.digest, flags, self._digests), lines)
        self._is_proven = bool(output.tally.lines)
        on_progress(output.tally)
        try:
            while output.tally.lines < source.count:
                self._start_calls(lines)
                if self._open:
                    self._settle(*await self._ended.get())
                    while not self._ended.empty():
                        self._settle(*self._ended.get_nowait())
                else:
                    await asyncio.sleep(0)  # or a long run of bad lines could not be interrupted
                if records := self._take_finished(source.count):
                    output.write(records)
                    on_progress(output.tally)
                if self._is_stalled:
                    await asyncio.sleep(PAUSE_SECONDS)
                    await self._connection.reopen()
                    self._is_stalled = False
        finally:
            for task in self._open.values():
                task.cancel()

    def _start_calls(self, lines: Iterator[Line]) -> None:
        while len(self._open) < int(self._limit):
            if self._refused:
                self._start(heapq.heappop(self._refused)[1])
                continue
            if self._window_bytes >= _WINDOW_BYTES or not (line := next(lines, None)):
                return
            self._window.append(place := _Place(Entry(line.number)))
            try:
                self._reader.read(line, place.entry)
            except LineError as error:
                self._fail(place, error, blames_settings=error.field in ("model", "task"))
                if not self._open and len(self._window) >= _TRIAL_LINES:
                    return
            else:
                self._resize(place, len(line.text))
                self._start(place)

    def _start(self, place: _Place) -> None:
        async def call(given: Call) -> None:
            method = getattr(self._connection.stub, given.task.method)
            try:
                outcome = await method(given.request, timeout=self._settings.timeout)
            except Exception as error:
                outcome = error.with_traceback(None)  # whose frames would keep the request
            self._ended.put_nowait((place, outcome))

        assert place.entry.call
        self._open[place.entry.number] = asyncio.create_task(call(place.entry.call))

    def _settle(self, place: _Place, outcome: Any) -> None:
        del self._open[place.entry.number]
        if isinstance(outcome, grpc.aio.AioRpcError):
            self._settle_failure(place, outcome)
        elif isinstance(outcome, Exception):
            raise outcome
        else:
            self._settle_answer(place, outcome)

    def _settle_answer(self, place: _Place, reply: Any) -> None:
        call = place.entry.call
        assert call
        if reply.digest != self._digests[call.request.model]:
            raise ValueError(_CHANGED.format(call.request.model))
        fields = call.task.result(reply)
        if reply.warnings:
            named = "kind", "message", "start", "end", "input_index"
            fields["warnings"] = [members(each, *named) for each in reply.warnings]
        self._finish(place, fields | {"task": call.name, "model": call.request.model})
        self._patience.renew()
        most = self._settings.concurrency
        self._limit = most if self._is_disconnected else min(most, self._limit + _GROWTH)
        self._is_proven, self._is_disconnected = True, False

    def _settle_failure(self, place: _Place, error: grpc.aio.AioRpcError) -> None:
        call = place.entry.call
        assert call
        code, (reason, field) = error.code(), _cause_of(error)
        if reason in ("UNKNOWN_MODEL", "UNSUPPORTED_TASK"):  # it had both when the job began
            raise ValueError(_CHANGED.format(call.request.model))
        if code in GONE or code is grpc.StatusCode.DEADLINE_EXCEEDED:
            self._limit = max(1, min(self._limit, len(self._open)))
            self._is_disconnected |= code in GONE and not reason
            self._is_stalled = not self._open
            if self._is_stalled and not self._patience.lasts():
                if code in GONE:
                    raise error
                raise ValueError(
                    f"Line {place.entry.number} had no answer within the timeout. Raise it."
                )
            heapq.heappush(self._refused, (place.entry.number, place))
        elif reason == "STEP_FAILED" and place.failed_steps + 1 < _STEP_ATTEMPTS:
            place.failed_steps += 1
            heapq.heappush(self._refused, (place.entry.number, place))
        elif code in _FAULTS_OF_A_LINE or reason in ("STEP_FAILED", "INTERNAL_ERROR"):
            self._patience.renew()
            refusal = LineError(reason or "MESSAGE_TOO_LARGE", error.details() or "", field)
            is_inherited = field in call.task.options and field not in call.own_fields
            self._fail(place, refusal, is_inherited or code is grpc.StatusCode.INTERNAL)
        else:
            raise error

    def _fail(self, place: _Place, error: LineError, blames_settings: bool) -> None:
        place.blames_settings = blames_settings
        about = {"field": error.field} if error.field else {}
        self._finish(place, {"error": {"reason": error.reason, "message": str(error), **about}})

    def _finish(self, place: _Place, fields: Fields) -> None:
        entry = place.entry
        place.record = as_record({"line": entry.number, **entry.ids, **fields})
        entry.call, entry.ids = None, {}
        self._resize(place, len(place.record.data))

    def _resize(self, place: _Place, size: int) -> None:
        self._window_bytes += _BYTES_AN_ENTRY + size - place.size
        place.size = _BYTES_AN_ENTRY + size

    def _take_finished(self, total: int) -> list[Record]:
        records: list[Record] = []
        if not self._is_proven and not self._judge_settings(min(total, _TRIAL_LINES)):
            return records
        while self._window and (record := self._window[0].record):
            self._window_bytes -= self._window.popleft().size
            records.append(record)
        return records

    def _judge_settings(self, count: int) -> bool:
        """Whether the first lines may be written, though none has had an answer.

        If most have failed for a flag or a model, then so would the rest, and the job stops.
        """
        first = [*islice(self._window, count)]
        is_all = len(first) == count or self._window_bytes >= _WINDOW_BYTES
        if not (is_all and all(place.record for place in first)):
            return False
        blaming = [place.record for place in first if place.record and place.blames_settings]
        if 2 * len(blaming) > len(first):
            raise ValueError(f"Nothing was written, since no line ran. At {blaming[0].error}")
        self._is_proven = True
        return True


def _cause_of(error: grpc.aio.AioRpcError) -> tuple[str, str | None]:
    """The server's reason, and the field that it names. A failed connection has neither."""
    info = error_details_pb2.ErrorInfo()
    for name, value in error.trailing_metadata() or ():
        if name == DETAILS_TRAILER:
            for detail in status_pb2.Status.FromString(value).details:
                detail.Unpack(info)
    return info.reason, info.metadata.get("field")
