"""Writes one call's pieces as the choices of OpenAI's replies."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from octavo.engine.jobs import Logprobs
from octavo.proto.v1.options import Options
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.generate import Piece, lane_to_write
from octavo.server.tasks.task import SHORT_INPUT, Lane
from octavo.server.text.offsets import Placed, TokenOffsets
from octavo.server.text.tool_answers import ToolAnswer, ToolRules
from octavo.server.text.tool_prompts import new_call_id
from octavo.server.transports.http import openai_replies as replies

_NEVER = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class Choices(ABC):
    """`write` takes each sequence's pieces in order."""

    def __init__(self, model: ServedModel, options: Options) -> None:
        self.model = model
        self._tokenizer, self._spelling = model.tokenizer.output, model.spelling
        self._skips_special = options.skip_special_tokens is not False
        self._prompts: dict[int, tuple[int, int]] = {}  # a prompt counts once, whatever n is
        self._generated: dict[int, int] = {}
        self._warnings: list[dict[str, str | int]] = []

    def write(self, piece: Piece) -> BaseModel:
        self._warnings += [each._asdict() for each in piece.warnings]
        choice = self._choice(piece)
        self._prompts.setdefault(piece.prompt_index, (piece.prompt_tokens, piece.cached_tokens))
        self._generated[piece.index] = piece.generated_tokens
        return choice

    def lane_for(self, pieces: Sequence[Piece]) -> Lane:
        return lane_to_write(pieces)

    def take_warnings(self) -> list[dict[str, str | int]]:
        taken, self._warnings = self._warnings, []
        return taken

    def usage(self) -> replies.Usage:
        prompt, cached = (sum(each[part] for each in self._prompts.values()) for part in (0, 1))
        generated = sum(self._generated.values())
        return replies.Usage(
            prompt_tokens=prompt,
            completion_tokens=generated,
            total_tokens=prompt + generated,
            prompt_tokens_details=replies.PromptDetails(cached_tokens=cached),
        )

    @abstractmethod
    def _choice(self, piece: Piece) -> BaseModel: ...

    def _offsets_from(self, first: Piece) -> TokenOffsets:
        assert first.opening
        continued, start = first.opening.continued, len(first.opening.text)
        return TokenOffsets(self._tokenizer, self._spelling, continued, self._skips_special, start)

    def _describe(self, token: int, logprob: float) -> replies.TopLogprob:
        spelled = self._spelling.of(token)
        return replies.TopLogprob(
            token=_shown(spelled), logprob=max(logprob, _NEVER), bytes=[*spelled]
        )


class TextChoices(Choices):
    def __init__(self, model: ServedModel, options: Options) -> None:
        super().__init__(model, options)
        self._has_logprobs = bool(options.logprobs)
        self._offsets: dict[int, TokenOffsets] = {}
        self._unplaced: dict[int, deque[Logprobs]] = defaultdict(deque)

    def _choice(self, piece: Piece) -> replies.TextChoice:
        return replies.TextChoice(
            index=piece.index,
            text=piece.text,
            logprobs=self._logprobs(piece) if self._has_logprobs else None,
            finish_reason=piece.finish_reason,
        )

    def _logprobs(self, piece: Piece) -> replies.TextLogprobs:
        """A token is sent once its offset is certain, which may be with a later piece."""
        if piece.opening:
            self._offsets[piece.index] = self._offsets_from(piece)
        unplaced, is_last = self._unplaced[piece.index], bool(piece.finish_reason)
        unplaced += piece.logprobs
        placed = self._offsets[piece.index].extend(piece.token_ids, piece.text, is_last)
        rows = [(each, unplaced.popleft()) for each in placed]
        return self._in_columns([*self._echoed(piece), *rows])

    def _echoed(self, piece: Piece) -> Iterable[tuple[Placed, Logprobs | None]]:
        if not (piece.opening and piece.prompt_token_ids):
            return ()
        offsets = TokenOffsets(self._tokenizer, self._spelling, (), self._skips_special)
        placed = offsets.extend(piece.prompt_token_ids, piece.opening.text, is_last=True)
        return zip(placed, [None, *piece.prompt_logprobs], strict=True)

    def _in_columns(self, rows: Iterable[tuple[Placed, Logprobs | None]]) -> replies.TextLogprobs:
        table = replies.TextLogprobs(tokens=[], token_logprobs=[], top_logprobs=[], text_offset=[])
        for placed, entry in rows:
            best = (self._describe(*candidate) for candidate in (entry.top if entry else ()))
            table.tokens.append(_shown(placed.spelled))
            table.token_logprobs.append(max(entry.chosen, _NEVER) if entry else None)
            table.top_logprobs.append(
                {each.token: each.logprob for each in best} if entry else None
            )
            table.text_offset.append(placed.offset)
        return table


class ChatChoices(Choices):
    def __init__(
        self, model: ServedModel, options: Options, rules: ToolRules | None, is_streamed: bool
    ) -> None:
        super().__init__(model, options)
        self._rules, self._is_streamed = rules, is_streamed
        self._answers: dict[int, ToolAnswer] = {}
        self._call_counts: Counter[int] = Counter()

    def lane_for(self, pieces: Sequence[Piece]) -> Lane:
        is_long = self._rules and sum(len(piece.text) for piece in pieces) > SHORT_INPUT
        return "writer" if is_long else super().lane_for(pieces)

    def _choice(self, piece: Piece) -> BaseModel:
        is_first = piece.index not in self._generated  # clients join a stream's roles, as texts
        said = replies.Said(role="assistant" if is_first else None, content=piece.text)
        reason: replies.ChatFinishReason | None = piece.finish_reason
        if self._rules:
            text, said.tool_calls = self._read_calls(self._rules, piece)
            has_called = self._call_counts[piece.index] > 0
            said.content = text or ("" if reason and not has_called else None)
            reason = "tool_calls" if reason == "stop" and has_called else reason
        index, logprobs = piece.index, self._logprobs(piece) if piece.logprobs else None
        if self._is_streamed:
            return replies.ChatDelta(
                index=index, delta=said, logprobs=logprobs, finish_reason=reason
            )
        return replies.ChatChoice(
            index=index, message=said, logprobs=logprobs, finish_reason=reason
        )

    def _read_calls(self, rules: ToolRules, piece: Piece) -> tuple[str, list[replies.ToolCall]]:
        if (index := piece.index) not in self._answers:
            offsets = self._offsets_from(piece)
            self._answers[index] = ToolAnswer(rules, self._tokenizer, self._spelling, offsets)
        gained = self._answers[index].extend(piece.token_ids, piece.text, bool(piece.finish_reason))
        for kind, what in gained.warnings:
            message = f"sequence {index} {what}"
            self._warnings.append(
                {"kind": kind, "message": message, "start": 0, "end": 0, "input_index": 0}
            )
        calls = [
            replies.ToolCall(
                id=new_call_id(),
                function=replies.FunctionCall(name=call.name, arguments=call.arguments),
                index=place if self._is_streamed else None,
            )
            for place, call in enumerate(gained.calls, self._call_counts[index])
        ]
        self._call_counts[index] += len(calls)
        return gained.text, calls

    def _logprobs(self, piece: Piece) -> replies.ChatLogprobs:
        content = [
            replies.ChosenLogprob(
                **dict(self._describe(token, entry.chosen)),
                top_logprobs=[self._describe(*candidate) for candidate in entry.top],
            )
            for token, entry in zip(piece.token_ids, piece.logprobs, strict=False)
        ]
        return replies.ChatLogprobs(content=content)


def _shown(spelled: bytes) -> str:
    return spelled.decode(errors="backslashreplace")
