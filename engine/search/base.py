"""What every way of decoding shares, and the simplest: one sequence, greedy or sampled."""

import math
import random
from abc import ABC, abstractmethod

from octavo.engine.jobs import FinishReason, Job, Logprobs, Output
from octavo.engine.scheduling.scheduler import Request, Scheduler, Sequence
from octavo.engine.search.speculation import Guesser
from octavo.engine.step import Choices, RowSettings, Selection

_LEAST_TEMPERATURE = 1e-30  # anything lower would round to 0 in fp32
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


class Search(ABC):
    """One job's progress."""

    def __init__(self, job: Job, settings: RowSettings, candidates: int) -> None:
        self.job = job
        self.decoding = job.decoding
        self.request = Request(
            [Sequence(job.prompt.copy())], job.decoding.num_beams, job.source, job.owner
        )
        self.generated = 0
        self.started = self.first_token_time = self.last_token_time = math.inf
        self.cached_tokens: int | None = None  # known once it is admitted
        self._settings = settings
        self._candidates = max(candidates, job.decoding.top_logprobs)

    def describe(self, selection: Selection) -> None:
        """Adds its rows."""
        for sequence in self.request.sequences:
            self._add_row(selection, self._settings, sequence.tokens)

    def _add_row(self, selection: Selection, settings: RowSettings, tokens: list[int]) -> None:
        decoding, row = self.decoding, len(selection.settings)
        selection.settings.append(settings)
        if self._candidates > selection.candidates:
            selection.candidates = self._candidates
        if decoding.repetition_penalty != 1:
            selection.penalized[row] = set(tokens)
        if decoding.no_repeat_ngram_size:
            selection.banned[row] = repeating_tokens(tokens, decoding.no_repeat_ngram_size)
        if len(tokens) - len(self.job.prompt) < decoding.min_tokens:
            selection.banned.setdefault(row, set()).update(decoding.end_tokens)

    @abstractmethod
    def advance(self, choices: Choices, row: int, scheduler: Scheduler) -> list[Output] | None:
        """Takes a token from the rows that start at `row`. Returns the outputs if that ends it."""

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


class SingleSearch(Search):
    def __init__(self, job: Job) -> None:
        decoding = job.decoding
        settings = RowSettings(
            penalty=decoding.repetition_penalty,
            temperature=decoding.temperature and max(decoding.temperature, _LEAST_TEMPERATURE),
            top_k=decoding.top_k,
            top_p=decoding.top_p,
        )
        super().__init__(job, settings, candidates=1)
        # One draw a position, so the numbers depend on nothing but the seed.
        self._random = random.Random(job.seed) if decoding.temperature else None
        self._draws: list[float] = []
        self._guesser: Guesser | None = None
        self._reported = 0
        self._unreported_logprobs: list[Logprobs] = []

    def guess(self, most: int) -> None:
        if self.job.constraint:  # it has a mask for only the next token
            return
        self._guesser = self._guesser or Guesser(self.job.source)
        most = min(most, self.decoding.max_tokens - self.generated - 1)
        self.request.guesses = self._guesser.guess(self.request.sequences[0].tokens, most)

    def describe(self, selection: Selection) -> None:
        tokens, guesses = self.request.sequences[0].tokens, self.request.guesses
        if constraint := self.job.constraint:
            selection.masks[len(selection.settings)] = constraint.mask
        self._add_row(selection, self._settings_at(self.generated), tokens)
        for count in range(1, 1 + len(guesses)):
            settings = self._settings_at(self.generated + count)
            self._add_row(selection, settings, tokens + guesses[:count])

    def advance(self, choices: Choices, row: int, scheduler: Scheduler) -> list[Output] | None:
        outputs, request = self._take_token(choices, row), self.request
        for guess in request.guesses:
            if outputs or guess != request.sequences[0].tokens[-1]:
                break
            scheduler.confirm_guess(request)
            outputs = self._take_token(choices, row := row + 1)
        return outputs

    def _settings_at(self, position: int) -> RowSettings:
        if not self._random:
            return self._settings
        if position == len(self._draws):
            self._draws.append(self._random.getrandbits(24) / 2**24)
        return self._settings._replace(uniform=self._draws[position])

    def _take_token(self, choices: Choices, row: int) -> list[Output] | None:
        self.generated += 1
        forced = self._forced_token()
        token = choices.tokens[row][0] if forced is None else forced
        self.request.sequences[0].tokens.append(token)
        if self.job.constraint and forced is None:
            self.job.constraint.accept(token)
        if self.decoding.logprobs:
            self._unreported_logprobs.append(
                self._logprobs(choices, row, 0) if forced is None else FORCED
            )
        stop = self.job.stop
        reason = self._finish_reason(
            token, stop is not None and stop.stops_at(token), forced is not None
        )
        return [self.report(reason)] if reason else None

    @property
    def has_news(self) -> bool:
        return self._reported < self.generated

    def report(self, reason: FinishReason | None = None) -> Output:
        tokens = self.request.sequences[0].tokens[len(self.job.prompt) + self._reported :]
        output = Output(tokens, self._unreported_logprobs, reason)
        self._reported, self._unreported_logprobs = self.generated, []
        return output
