"""One generation call: its jobs on the way in, and its sequences' text on the way out."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from octavo.engine.engine import Engine
from octavo.engine.jobs import Decoding, FinishReason, Job, Logprobs, Output, Update
from octavo.server.errors import CallError, invalid
from octavo.server.limits import MAX_LOGPROBS
from octavo.server.models.served_model import ServedModel
from octavo.server.service.mailbox import Mailbox
from octavo.server.tasks.options import Options, Strategy, input_room, resolve
from octavo.server.text.chat import Conversation
from octavo.server.text.grammars import Grammar
from octavo.server.text.prompts import Prompt
from octavo.server.text.stream import TextStream

_TOKENS_A_TURN = 500  # that are made into text before the event loop serves other calls


@dataclass(frozen=True, slots=True)
class GenerateCall:
    prompts: Sequence[Prompt]
    options: Options
    streams: bool
    adjust: Callable[[Decoding, list[int]], Decoding] | None = None  # for each source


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


@dataclass(slots=True)
class _Progress:
    text: TextStream
    generated_tokens: int = 0


class Generation:
    """Making one tokenizes its prompts, and may be done on any thread. The rest is the loop's."""

    def __init__(
        self,
        model: ServedModel,
        call: GenerateCall,
        strategy: Strategy,
        arrival: float,
        deadline: float,
        owner: bytes = b"",
    ) -> None:
        self._per_prompt = call.options.num_return_sequences
        self._sequences: list[_Progress] = []
        self._tokens_this_turn = 0
        self.jobs: dict[Job, int] = {}  # with the index of its first sequence

        options, manifest = call.options, model.manifest
        room = input_room(options, manifest)
        grammar_for = options.structures and cache(partial(_compile_grammar, model, options))
        for number, prompt in enumerate(call.prompts):
            ids = model.prompts.encode(f"prompts[{number}]", prompt, room, options.truncate)
            start = manifest.generation.start_token
            source, ids = (
                (ids, [start]) if manifest.max_source_tokens and start is not None else ([], ids)
            )
            decoding = resolve(options, strategy, manifest, len(ids))
            decoding = call.adjust(decoding, source) if call.adjust else decoding
            continued = [] if source or isinstance(prompt, Conversation) else ids
            text = TextStream(
                model.prompts.output_tokenizer, continued, options.skip_special_tokens, options.stop
            )
            grammar = grammar_for(starts_text=not continued) if grammar_for else None
            for sample in range(strategy.jobs_per_prompt):
                job = Job(
                    ids,
                    decoding,
                    source,
                    seed=None if options.seed is None else options.seed + (sample << 64),
                    stop=text.fork() if options.stop else None,
                    streams=call.streams,
                    arrival=arrival,
                    deadline=deadline,
                    owner=owner,
                    constraint=grammar and grammar.fork(),
                )
                _check_fit(model, job)
                self.jobs[job] = len(self._sequences)
                self._sequences += [_Progress(text.fork()) for _ in range(decoding.num_results)]
        _check_logprobs(self.jobs, options)

    async def pieces(self, mailbox: Mailbox[Job]) -> AsyncIterator[Piece]:
        """A slow reader gets fewer and longer pieces, and meanwhile costs only its token ids."""
        async for updates in mailbox:
            pieces: dict[int, Piece] = {}
            for update in updates:
                for index, output in enumerate(update.outputs, self.jobs[update.job]):
                    self._gather(index, update, output, pieces)
                    await self._share_loop(len(output.tokens))
            for piece in pieces.values():
                yield piece
                await self._share_loop(sum(1 + len(entry.top) for entry in piece.logprobs))

    async def _share_loop(self, tokens: int) -> None:
        self._tokens_this_turn += tokens
        if self._tokens_this_turn > _TOKENS_A_TURN:
            self._tokens_this_turn = 0
            await asyncio.sleep(0)

    def _gather(
        self, index: int, update: Update[Job], output: Output, pieces: dict[int, Piece]
    ) -> None:
        if index not in pieces:
            counts = len(update.job.source or update.job.prompt), update.cached_tokens
            pieces[index] = Piece(index, index // self._per_prompt, *counts)
        piece, progress = pieces[index], self._sequences[index]
        piece.text += "".join(map(progress.text.push, output.tokens))
        if output.finish_reason:
            piece.text += progress.text.finish()
        progress.generated_tokens += len(output.tokens)
        piece.generated_tokens = progress.generated_tokens
        piece.token_ids += output.tokens
        piece.logprobs += output.logprobs
        piece.finish_reason, piece.score = output.finish_reason, output.score


def _compile_grammar(model: ServedModel, options: Options, starts_text: bool) -> Grammar:
    assert model.grammars
    return model.grammars.compile(*options.structures[0], starts_text)


def _check_logprobs(jobs: Iterable[Job], options: Options) -> None:
    asking = (job.decoding for job in jobs if job.decoding.logprobs)
    count = sum(each.max_tokens * each.num_results for each in asking) * (1 + options.top_logprobs)
    if count > MAX_LOGPROBS:
        raise invalid(
            "logprobs",
            f"the call may come to {count} of them, and the limit is {MAX_LOGPROBS}. Ask for less.",
        )


def _check_fit(model: ServedModel, job: Job) -> None:
    assert isinstance(model.engine, Engine)
    scheduler = model.engine.scheduler
    needed, size = model.engine.worst_case_pages(job), scheduler.limits.page_size
    if needed > scheduler.pool.size:
        raise CallError(
            "EXCEEDS_CACHE",
            f"the request may need {needed * size} tokens of cache, and the model has "
            f"{scheduler.pool.size * size}. Ask for less, or raise the server's --kv-cache-size.",
            "max_tokens",
        )
