"""Generation: prompts to jobs on the way in, and tokens to text on the way out."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

from octavo.engine.jobs import Caller, Decoding, FinishReason, Job, Logprobs, Output, Update
from octavo.proto.v1.options import Options
from octavo.server.errors import CallError, invalid
from octavo.server.limits import MAX_LOGPROBS, MAX_REPEATED
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.opening import Opening, Openings
from octavo.server.tasks.options import (
    DEFAULT_MAX_TOKENS,
    Strategy,
    check_against,
    choose_strategy,
    resolve,
    structures,
)
from octavo.server.tasks.task import SHORT_INPUT, Demand, Lane, Lease, Task
from octavo.server.text.chat import Conversation
from octavo.server.text.prompts import Prompt
from octavo.server.text.stream import TextStream
from octavo.server.warnings import CallWarning

_TOKENS_A_TURN = 500  # that are made into text before the event loop serves other calls
_FEW_ENTRIES = 8  # sequences and log-probabilities, which are written faster than a thread wakes


@dataclass(slots=True)
class Piece:
    """A whole sequence, or in a stream, what it has gained."""

    index: int
    prompt_index: int
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int = 0
    text: str = ""
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[Logprobs] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    score: float | None = None
    warnings: list[CallWarning] = field(default_factory=list)
    opening: Opening | None = None  # in a sequence's first piece, whose text starts with its own
    prompt_token_ids: Sequence[int] = ()  # with echo
    prompt_logprobs: Sequence[Logprobs] = ()  # of all but the first of those


@dataclass(slots=True)
class _Progress:
    text: TextStream
    opening: Opening | None  # until its first piece
    generated_tokens: int = 0
    has_lost: bool = False  # a character, by writing the unknown token


class Generate(Task[list[Piece]]):
    """Its result has each sequence, in order. With `stream_to`, pieces go there as they come."""

    name, field = "generate", "prompts"

    def __init__(
        self,
        model: ServedModel,
        prompts: Sequence[Prompt],
        options: Options,
        *,
        stream_to: Callable[[Piece], Awaitable[None]] | None = None,
        adjust: Callable[[Decoding, list[int]], Decoding] | None = None,  # for each source
        runs_to_end: bool = False,  # without max_tokens, as far as the context and the cache allow
    ) -> None:
        super().__init__(model, prompts)
        self.jobs: dict[Job, int] = {}  # with the index of its first sequence
        # The engine chooses at least one token, which a call that only echoes does not get.
        self._only_echoes = bool(options.echo) and options.max_tokens == 0
        self._options = replace(options, max_tokens=1) if self._only_echoes else options
        self._stream_to, self._adjust, self._runs_to_end = stream_to, adjust, runs_to_end
        self.is_streamed = stream_to is not None
        self._sequences: list[_Progress] = []
        self._whole: list[Piece] = []
        self._unsent: dict[int, list[CallWarning]] = {}  # by prompt, until it has a piece
        self._tokens_this_turn = 0

    @cached_property
    def _strategy(self) -> Strategy:
        return choose_strategy(self._options, self.model.manifest.generation, self.is_streamed)

    def job_count(self) -> int:
        return len(self.inputs) * self._strategy.jobs_per_prompt

    @property
    def input_lane(self) -> Lane:
        if structures(self._options):
            return "compiler"
        first = self.inputs[0]
        is_one = len(self.inputs) == 1 and not isinstance(first, Conversation)
        size = is_one and len(first) + len(self._options.target_prefix or "")
        return "loop" if is_one and size <= SHORT_INPUT else "worker"

    @property
    def output_lane(self) -> Lane:
        return lane_to_write(self._whole)

    def prepare(self, caller: Caller) -> Demand:
        model, options, strategy = self.model, self._options, self._strategy
        check_against(options, model.manifest)
        structure = next(iter(structures(options)), None)
        grammar_for = structure and cache(partial(model.grammars.compile, *structure))
        decoding_for = cache(partial(resolve, options, strategy, model.manifest))
        skips_special = options.skip_special_tokens is not False
        openings, repeated = Openings(model, options), 0
        for number, prompt in enumerate(self.inputs):
            opening = openings.of(self.field_of(number), prompt, number)
            source, ids = opening.source, opening.tokens
            size = len(opening.text) + len(ids) * bool(options.echo)
            if (repeated := repeated + size * strategy.sequences_per_prompt) > MAX_REPEATED:
                raise invalid(
                    "echo" if options.echo else "target_prefix",
                    f"would repeat over {MAX_REPEATED} characters and tokens. Ask for less.",
                )
            if opening.warnings:
                self._unsent[number] = opening.warnings
            decoding = decoding_for(len(ids), self._usual_max_tokens(opening))
            decoding = self._adjust(decoding, source) if self._adjust else decoding
            text = TextStream(
                model.tokenizer.output, opening.continued, skips_special, options.stop, model.pieces
            )
            grammar = grammar_for(starts_text=not opening.continued) if grammar_for else None
            for sample in range(strategy.jobs_per_prompt):
                job = Job(
                    ids,
                    decoding,
                    source,
                    seed=None if options.seed is None else options.seed + (sample << 64),
                    stop=text.fork() if options.stop else None,
                    streams=self.is_streamed,
                    caller=caller,
                    constraint=grammar and grammar.fork(),
                )
                check_fit(model, job, "max_tokens")
                self.jobs[job] = len(self._sequences)
                self._sequences += [
                    _Progress(text.fork(), opening) for _ in range(decoding.num_results)
                ]
        _check_logprobs(self.jobs)
        return Demand([*self.jobs])

    def _usual_max_tokens(self, opening: Opening) -> int:
        """To run to its end, it gets all that no limit would refuse."""
        if not self._runs_to_end:
            return DEFAULT_MAX_TOKENS
        limits, options, strategy = self.model.limits, self._options, self._strategy
        pages = (self.model.pages - limits.pages_for(len(opening.source))) // strategy.num_beams
        most = pages * limits.page_size - len(opening.tokens) + 1
        if options.logprobs or options.top_logprobs:
            sequences = len(self.inputs) * strategy.sequences_per_prompt
            most = min(most, MAX_LOGPROBS // (sequences * (1 + (options.top_logprobs or 0))))
        return max(1, most)

    async def run(self, lease: Lease) -> None:
        """A slow reader gets fewer and longer pieces, and meanwhile costs only its token ids."""
        with lease.submit(list(self.jobs)) as mailbox:
            async for updates in mailbox:
                pieces: dict[int, Piece] = {}
                for update in updates:
                    for index, output in enumerate(update.outputs, self.jobs[update.job]):
                        self._gather(index, update, output, pieces)
                        if self._has_had_turn(len(output.tokens)):
                            await asyncio.sleep(0)
                if not self._stream_to:
                    self._whole += pieces.values()
                    continue
                for piece in pieces.values():
                    await self._stream_to(piece)
                    if piece.logprobs and self._has_had_turn(
                        sum(1 + len(each.top) for each in piece.logprobs)
                    ):
                        await asyncio.sleep(0)

    def finish(self) -> list[Piece]:
        return sorted(self._whole, key=lambda piece: piece.index)

    def _has_had_turn(self, tokens: int) -> bool:
        self._tokens_this_turn += tokens
        if has_had_turn := self._tokens_this_turn > _TOKENS_A_TURN:
            self._tokens_this_turn = 0
        return has_had_turn

    def _gather(
        self, index: int, update: Update[Job], output: Output, pieces: dict[int, Piece]
    ) -> None:
        if index not in pieces:
            counts = update.job.input_tokens, update.cached_tokens
            pieces[index] = Piece(index, index // self._strategy.sequences_per_prompt, *counts)
        piece, progress = pieces[index], self._sequences[index]
        if progress.opening:
            piece.text, piece.opening = progress.opening.text, progress.opening
            progress.opening = None
            if self._options.echo:
                piece.prompt_token_ids = update.job.prompt
                piece.prompt_logprobs = update.prompt_logprobs
        if self._only_echoes:
            output = Output([], [], "length")
        stop_ids = self._options.stop_token_ids
        ends_on_stop_id = output.finish_reason == "stop" and output.tokens[-1] in stop_ids
        piece.text += progress.text.extend(output.tokens[:-1] if ends_on_stop_id else output.tokens)
        if output.finish_reason:
            piece.text += progress.text.finish()
        progress.generated_tokens += len(output.tokens)
        piece.generated_tokens = progress.generated_tokens
        piece.token_ids += output.tokens
        piece.logprobs += output.logprobs
        piece.finish_reason, piece.score = output.finish_reason, output.score
        warnings = self._unsent.pop(piece.prompt_index, [])
        is_hidden = self._options.skip_special_tokens is not False
        if self.model.vocabulary.has_unknown(output.tokens) and is_hidden and not progress.has_lost:
            progress.has_lost = True
            message = f"sequence {index} lacks a character that the model cannot write"
            warnings.append(CallWarning("lost_character", message, 0, 0, piece.prompt_index))
        piece.warnings += warnings
        self.warnings += warnings


def lane_to_write(pieces: Sequence[Piece]) -> Lane:
    entries = sum(1 + len(piece.logprobs) + len(piece.prompt_logprobs) for piece in pieces)
    return "loop" if entries <= _FEW_ENTRIES else "writer"


def _check_logprobs(jobs: Iterable[Job]) -> None:
    asking = (job.decoding for job in jobs if job.decoding.logprobs)
    count = sum(
        (each.scored_tokens + each.max_tokens) * each.num_results * (1 + each.top_logprobs)
        for each in asking
    )
    if count > MAX_LOGPROBS:
        raise invalid(
            "logprobs",
            f"the call may come to {count} of them, and the limit is {MAX_LOGPROBS}. Ask for less.",
        )


def check_fit(model: ServedModel, job: Job, field: str) -> None:
    needed, size = job.worst_case_pages(model.limits), model.limits.page_size
    if needed > model.pages:
        raise CallError(
            "EXCEEDS_CACHE",
            f"the request may need {needed * size} tokens of cache, and the model has "
            f"{model.pages * size}. Ask for less, or raise the server's --kv-cache-size.",
            field,
        )
