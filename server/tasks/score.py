"""Scoring: the log-probability of a target after a prompt, or of a text by itself."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from octavo.engine.jobs import Caller, Decoding, Job
from octavo.model.errors import InputTooLongError
from octavo.server.errors import invalid
from octavo.server.limits import MAX_LOGPROBS
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.generate import check_fit
from octavo.server.tasks.options import check_splits_targets
from octavo.server.tasks.task import Demand, Lane, Lease, Task
from octavo.server.text.prompts import Prompt


class TextScore(NamedTuple):
    logprob: float
    token_ids: list[int]
    token_logprobs: list[float]


class Score(Task[list[TextScore]]):
    """Its inputs are the prompts, and each has a target or None."""

    name = "score"

    def __init__(
        self, model: ServedModel, prompts: Sequence[Prompt], targets: Sequence[str | None]
    ) -> None:
        super().__init__(model, prompts)
        self._targets = targets

    def field_of(self, number: int) -> str:
        return f"{self.field}[{number}].prompt"

    def job_count(self) -> int:
        return len(self.inputs)

    @property
    def input_lane(self) -> Lane:
        return "worker"

    def prepare(self, caller: Caller) -> Demand:
        check_splits_targets("target", self.model.manifest)
        self._jobs, total = [], 0
        for number, target in enumerate(self._targets):
            source, tokens, count = self._tokenize(number, target)
            if (total := total + count) > MAX_LOGPROBS:
                message = f"have over {MAX_LOGPROBS} tokens to score. Send fewer in a call."
                raise InputTooLongError(self.field, message)
            # Every job ends on a chosen token, which is of no use here.
            job = Job(tokens, Decoding(max_tokens=1, scored_tokens=count), source, caller=caller)
            check_fit(self.model, job, self.field_of(number))
            self._jobs.append(job)
        return Demand(self._jobs)

    async def run(self, lease: Lease) -> None:
        with lease.submit(self._jobs) as mailbox:
            self._logprobs = {
                update.job: [each.chosen for each in update.prompt_logprobs]
                async for updates in mailbox
                for update in updates
            }

    def finish(self) -> list[TextScore]:
        scored = ((job.prompt, self._logprobs[job]) for job in self._jobs)
        return [TextScore(math.fsum(each), tokens[-len(each) :], each) for tokens, each in scored]

    def _tokenize(self, number: int, target: str | None) -> tuple[list[int], list[int], int]:
        """The source, the decoder's tokens, and how many of those are scored."""
        prompts, manifest, prompt = self.model.prompts, self.model.manifest, self.inputs[number]
        field, target_field = self.field_of(number), f"{self.field}[{number}].target"
        context, start = manifest.context_length, manifest.generation.start_token
        ids = prompts.encode_uncut(field, prompt, manifest.max_source_tokens or context)
        self.warnings += prompts.losses(prompt, number)
        if manifest.max_source_tokens and start is not None:
            if target is None:
                raise invalid(target_field, "is needed: an encoder-decoder scores what it writes")
            end = manifest.generation.end_tokens[:1]
            source, ids = ids, [start]
            scored = [*prompts.encode_target(target_field, target, context - 1 - len(end)), *end]
        elif target is None:
            if len(ids) == 1:
                raise invalid(field, "has one token, and nothing predicts a text's first")
            return [], ids, len(ids) - 1
        else:
            source, scored = [], prompts.encode_target(target_field, target, context - len(ids))
        if not scored:
            raise invalid(target_field, "is empty")
        self.warnings += prompts.target_losses("the target", scored, number)
        return source, ids + scored, len(scored)
