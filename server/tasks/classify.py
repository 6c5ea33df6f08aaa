"""Classifying: by a model's own labels, or on an entailment model, by the caller's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from octavo.engine.backends.probe import Rows
from octavo.model.bundle_tokenizer import ModelInput
from octavo.model.errors import InputTooLongError, quoted
from octavo.model.token_windows import Tokens
from octavo.server import limits
from octavo.server.errors import CallError, invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.tasks.encoder_task import TextsTask, scores_of
from octavo.server.tasks.task import Lane

_TEMPLATE = "This example is {}."


class ZeroShot(NamedTuple):
    """The request's fields of the same names."""

    labels: Sequence[str] = ()
    hypothesis_template: str | None = None
    multi_label: bool = False


class Classify(TextsTask[list[list[tuple[str, float]]]]):
    """With labels, each text is a premise, and is paired with a hypothesis for each label."""

    name, field = "classify", "inputs"

    def __init__(
        self,
        model: ServedModel,
        inputs: Sequence[str | tuple[str, str]],
        truncate: bool | None,
        asked: ZeroShot,
    ) -> None:
        super().__init__(model, inputs, truncate)
        assert model.manifest.task
        self._task = model.manifest.task
        limits.check_count("labels", asked.labels, limits.MAX_LABELS, least=0)
        self._asked = asked._replace(labels=list(asked.labels))
        if asked.labels:
            self._entailment = self._find_entailment()
        elif asked.hypothesis_template is not None or asked.multi_label:
            field = "multi_label" if asked.multi_label else "hypothesis_template"
            raise invalid(field, "applies only with labels")

    @property
    def input_lane(self) -> Lane:
        return "worker" if self._asked.labels else super().input_lane

    def job_count(self) -> int:
        return len(self.inputs) * max(1, len(self._asked.labels))

    def tokenize(self) -> list[ModelInput]:
        if not self._asked.labels:
            return super().tokenize()
        tokenizer, room = self.model.tokenizer, self.model.manifest.max_source_tokens
        added, pairs, total = tokenizer.input.num_special_tokens_to_add(True), [], 0
        hypotheses = self._tokenize_hypotheses(room - added - 1)
        longest = 0 if self._truncate else max(map(len, hypotheses))
        for number, text in enumerate(self.inputs):
            field = self.field_of(number)
            if not isinstance(text, str):
                raise invalid(field, "must be one text, and no pair, where there are labels")
            whole = tokenizer.split(
                field, self._prefix + text, room, self._truncate, added + longest
            )
            self.warnings += self.model.vocabulary.warn_of_losses([text], number)
            for hypothesis in hypotheses:  # only the premise is ever cut
                premise = tokenizer.shortened(whole, room - added - len(hypothesis))
                pairs.append(tokenizer.join(field, [premise, hypothesis]))
                if (total := total + len(pairs[-1].ids)) > limits.MAX_ZERO_SHOT_TOKENS:
                    raise InputTooLongError(
                        "labels",
                        f"with the texts, come to over {limits.MAX_ZERO_SHOT_TOKENS} tokens. Send "
                        "fewer texts in a call.",
                    )
            own = pairs[-len(hypotheses) :]
            self._warn_if_cut(number, max(own, key=lambda pair: pair.is_cut))
        return pairs

    def read(self, encoded: list[Rows]) -> list[list[tuple[str, float]]]:
        """Every label with its score, best first."""
        logits, labels = np.concatenate(encoded), self._asked.labels
        scores = self._zero_shot(logits) if labels else scores_of(logits, self._task.scoring)
        return [
            sorted(zip(labels or self._task.labels, row, strict=True), key=lambda pair: -pair[1])
            for row in scores.tolist()
        ]

    def _zero_shot(self, logits: Rows) -> Rows:
        """As transformers' pipeline does, it takes contradiction to be at the labels' other end."""
        logits = logits.reshape(len(self.inputs), len(self._asked.labels), -1)
        entailed = logits[..., self._entailment]
        if len(self._asked.labels) > 1 and not self._asked.multi_label:
            return scores_of(entailed, "softmax")
        return scores_of(entailed - logits[..., 0 if self._entailment else -1], "sigmoid")

    def _find_entailment(self) -> int:
        for number, label in enumerate(self._task.labels):
            if label.lower().startswith("entail") and self._task.size > 1:
                return number
        raise CallError(
            "UNSUPPORTED_TASK",
            "need a model that has a label for entailment, such as facebook/bart-large-mnli. "
            f"{self.model.name} has {quoted(', '.join(self._task.labels))}.",
            "labels",
        )

    def _tokenize_hypotheses(self, room: int) -> list[Tokens]:
        labels, template, _ = self._asked
        if (template := _TEMPLATE if template is None else template).count("{}") != 1:
            raise invalid("hypothesis_template", "must have one {}, where a label goes")
        if len(template) > (most := limits.MAX_HYPOTHESIS_CHARACTERS):
            raise invalid("hypothesis_template", f"must have at most {most} characters")
        if len(set(labels)) < len(labels) or not all(map(str.strip, labels)):
            raise invalid("labels", "must all differ, and none may be empty")
        hypotheses = []
        for number, label in enumerate(labels):
            field, text = f"labels[{number}]", template.replace("{}", label)
            try:
                hypotheses.append(self.model.tokenizer.split(field, text, room))
            except InputTooLongError:  # its own remedy is to truncate, which spares labels
                raise InputTooLongError(
                    field, f"has more than {room} tokens. Shorten it."
                ) from None
            for lost in self.model.vocabulary.warn_of_losses([label], 0):  # it is in no input
                self.warnings.append(
                    lost._replace(message=f"{field}: {lost.message}", start=0, end=0)
                )
        return hypotheses
