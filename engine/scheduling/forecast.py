"""What a job will cost, before it has run."""

from dataclasses import dataclass
from typing import NamedTuple

from octavo.engine.backend import Limits
from octavo.engine.jobs import EncodingJob, Job
from octavo.engine.scheduling.costs import StepCosts
from octavo.engine.scheduling.lengths import AnswerLengths, Bounds
from octavo.engine.sources import Audio

_EXPECTED = 0.7  # of its time, the most that a call is taken to need on an idle server


class JobSize(NamedTuple):
    source: int
    prompt: int = 0  # an encoder-only model's job has none
    width: int = 1
    answer: Bounds = Bounds()
    cached_source: int = 0  # in the prefix cache
    cached_prompt: int = 0
    scored: int = 0  # of the prompt's tokens, each of which takes a row

    @classmethod
    def of(
        cls, job: Job | EncodingJob, cached_source: int = 0, cached_prompt: int = 0
    ) -> "JobSize":
        if isinstance(job, EncodingJob):
            return cls(len(job.tokens))
        decoding, source = job.decoding, len(job.source)
        may_end = decoding.end_tokens or job.stop or job.constraint
        least = max(1, decoding.min_tokens) if may_end else decoding.max_tokens
        scale = 0 if isinstance(job.source, Audio) else source  # windows are all of one length
        answer = Bounds(min(least, decoding.max_tokens), decoding.max_tokens, scale)
        cached, scored = (cached_source, cached_prompt), decoding.scored_tokens
        return cls(source, len(job.prompt), decoding.num_beams, answer, *cached, scored)

    @property
    def input_tokens(self) -> int:
        return self.source or self.prompt


class Estimate(NamedTuple):
    """Of one job, or of a call's mean job. Times are seconds, and leave out a step's own cost."""

    input_tokens: float
    steps: float
    most_steps: float  # that most such jobs end within
    prefill: float
    decode: float  # in each step
    space: float  # its share of the rows or of the cache, whichever is more


@dataclass
class Forecast:
    limits: Limits
    pages: int  # of the cache's budget, which changes as models come and go
    costs: StepCosts
    lengths: AnswerLengths

    @property
    def version(self) -> int:
        """It changes while the first steps and answers come in, which outdate earlier estimates."""
        return sum(min(count, 256).bit_length() for count in (self.costs.steps, self.lengths.count))

    def estimate(self, size: JobSize, seconds_allowed: float) -> Estimate:
        costs, source, prompt = self.costs, size.source, size.prompt
        prefill = costs.prefill(
            source - size.cached_source, size.cached_prompt, prompt, size.scored
        )
        if not prompt:
            return Estimate(source, 1, 1, prefill, 0, source / self.limits.source_tokens)
        steps, most_steps = self.lengths.mean(size.answer), self.lengths.tokens_left(size.answer)
        step = costs.pace * (costs.rates.step + costs.decode(size.width, prompt, source))
        # A caller who allows little time expects a shorter answer than most.
        most_steps = min(most_steps, max(_EXPECTED * seconds_allowed / step, size.answer.least))
        steps = min(steps, most_steps)
        held = source + prompt - size.cached_prompt + size.width * steps / 2
        space = max(size.width / self.limits.rows, held / (self.pages * self.limits.page_size))
        decode = costs.decode(size.width, prompt + steps / 2, source)
        return Estimate(size.input_tokens, steps, most_steps, prefill, decode, space)
