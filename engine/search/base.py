"""What every kind of search shares."""

import math
from abc import ABC, abstractmethod

from octavo.engine.jobs import FinishReason, Job, Logprobs, Output
from octavo.engine.scheduling.forecast import JobSize
from octavo.engine.scheduling.groups import Sequence, SequenceGroup
from octavo.engine.scheduling.scheduler import Scheduler
from octavo.engine.step import Choices, RowSettings, Selection, Step

FORCED = Logprobs(0.0, [])


def repeating_tokens(tokens: list[int], size: int) -> set[int]:
    """The tokens that would complete an n-gram of `size` that `tokens` already holds."""
    if size == 1:
        return set(tokens)
    ending, repeating = tokens[1 - size :], set()
    after = size - 2
    # `index` skips ahead at the speed of C. It always finds the last token itself.
    while after < len(tokens) and (after := tokens.index(tokens[-1], after) + 1) < len(tokens):
        if tokens[after + 1 - size : after] == ending:
            repeating.add(tokens[after])
    return repeating


class SelectionBuilder:
    """Gathers a `Selection`, a row at a time."""

    __slots__ = ("banned", "candidates", "masks", "penalized", "settings")

    def __init__(self) -> None:
        self.settings: list[RowSettings] = []
        self.penalized: list[tuple[int, frozenset[int]]] = []
        self.banned: list[tuple[int, frozenset[int]]] = []
        self.masks: list[tuple[int, bytes]] = []
        self.candidates = 1

    def build(self) -> Selection:
        by_row = tuple(self.penalized), tuple(self.banned), tuple(self.masks)
        return Selection(tuple(self.settings), *by_row, self.candidates)


class Search(ABC):
    """One job's progress."""

    def __init__(self, job: Job, size: JobSize, settings: RowSettings, candidates: int) -> None:
        self.job = job
        self.decoding = job.decoding
        self.group = SequenceGroup([Sequence(job.prompt.copy())], job.source, size, job.caller)
        self.generated = 0
        self.started = self.first_token_time = self.last_token_time = math.inf
        self.cached_tokens: int | None = None  # known once it is admitted
        self._settings = settings
        self._candidates = max(candidates, job.decoding.top_logprobs)

    def draft(self, scheduler: Scheduler) -> list[int]:
        """Likely next tokens, for the next step to check."""
        return []

    def describe(self, selection: SelectionBuilder, draft: list[int]) -> None:
        """Adds its rows."""
        for sequence in self.group.sequences:
            self._add_row(selection, self._settings, sequence.tokens)

    @abstractmethod
    def advance(
        self, step: Step, rows: range, choices: Choices, scheduler: Scheduler
    ) -> list[Output] | None:
        """Takes tokens from its own rows of the step. Returns the outputs if that ends it."""

    def _add_row(
        self, selection: SelectionBuilder, settings: RowSettings, tokens: list[int]
    ) -> None:
        decoding, row = self.decoding, len(selection.settings)
        selection.settings.append(settings)
        if self._candidates > selection.candidates:
            selection.candidates = self._candidates
        if decoding.repetition_penalty != 1:
            selection.penalized.append((row, frozenset(tokens)))
        is_short = len(tokens) - len(self.job.prompt) < decoding.min_tokens
        banned = decoding.end_tokens if is_short else frozenset()
        if decoding.no_repeat_ngram_size:
            banned |= repeating_tokens(tokens, decoding.no_repeat_ngram_size)
        if banned:
            selection.banned.append((row, banned))

    def _forced_token(self) -> int | None:
        """The token that the checkpoint dictates as the `generated`th."""
        decoding = self.decoding
        if self.generated == decoding.max_tokens and decoding.forced_last_token is not None:
            return decoding.forced_last_token
        return decoding.forced_first_token if self.generated == 1 else None

    def _finish_reason(self, token: int, stopped: bool, forced: bool) -> FinishReason | None:
        at_limit = self.generated == self.decoding.max_tokens
        if stopped or (token in self.decoding.end_tokens and not (forced and at_limit)):
            return "stop"
        return "length" if at_limit else None

    def _logprobs(self, choices: Choices, row: int, column: int) -> Logprobs:
        top = slice(1, 1 + self.decoding.top_logprobs)
        ranked = zip(
            choices.tokens[row][top],
            choices.logprobs[row][top],
            choices.scores[row][top],
            strict=True,
        )
        allowed = [(token, logprob) for token, logprob, score in ranked if score > -math.inf]
        return Logprobs(choices.logprobs[row][column], allowed)
