"""What a load test sends: an endless run of requests for one task."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from octavo.client import _requests
from octavo.client._load.files import InputError, Row
from octavo.client._speech import Upload
from octavo.proto.v1 import inference_pb2 as pb
from octavo.proto.v1.options import OptionArguments

_TEXT = [["text"], ["prompt"], ["input"]]
# The columns that each task looks for in a file, best first.
COLUMNS = {
    "generate": [["prompt"], ["text"], ["input"], ["messages"]],
    "chat": [["messages"], ["prompt"], ["text"], ["input"]],
    "translate": _TEXT,
    "embed": _TEXT,
    "classify": [["text", "text_pair"], *_TEXT],
    "tag": _TEXT,
    "answer": [["question", "context"]],
}
_QUESTION = "What happened?"
_WORDS = (
    "the of and to in is it for on with as at by from this that we you they one two new old "
    "time day year water house city road book school world work light night small large good "
    "long first last make take find keep open close begin end river market garden window a b c"
)


@dataclass(frozen=True)
class Workload:
    task: str
    model: str
    options: OptionArguments
    batch_size: int = 1  # rows in a call
    streams: bool = True  # for the tasks that generate
    prefix: str = ""
    priority: _requests.Priority | None = None
    source: str | None = None  # the languages to translate between
    target: str | None = None

    @property
    def generates(self) -> bool:
        return self.task in ("generate", "chat")

    @property
    def method(self) -> str:
        if self.generates:
            return "GenerateStream" if self.streams else "Generate"
        return self.task.capitalize()

    def requests(self, rows: Iterator[Row]) -> Iterator[Any]:
        while True:
            yield self.request(list(islice(rows, self.batch_size)))

    def check(self, rows: Sequence[Row]) -> None:
        """So that a bad row stops the test before it starts."""
        for number, row in enumerate(rows, 1):
            try:
                if not all(row) or len(row) not in map(len, COLUMNS[self.task]):
                    raise ValueError("it is empty, or has the wrong number of texts")
                for value in row:
                    self._check_kind(value)
                self.request([row])
            except (TypeError, ValueError) as error:
                raise InputError(f"Prompt {number} does not suit {self.task}: {error}") from error

    def _check_kind(self, value: Any) -> None:
        """Protobuf's own refusal would not say what was given, or what it takes."""
        kinds = {*map(type, value)} if isinstance(value, list) else None
        if not (isinstance(value, str) or (self.generates and kinds in ({int}, {dict}))):
            wanted = "one text, token ids or messages" if self.generates else "a text"
            raise ValueError(f"it has {json.dumps(value):.60}, in place of {wanted}")

    def request(self, rows: list[Row]) -> Any:
        rows = [(self._prompt(first), *rest) for first, *rest in rows]
        kind, firsts = getattr(pb, f"{self.method}Request"), [row[0] for row in rows]
        if self.generates:
            write = _requests.stream if kind is pb.GenerateStreamRequest else _requests.generation
            prompts = _requests.write_prompts(firsts)
            return write(prompts, self.options, model=self.model, priority=self.priority)
        if self.task == "transcribe":
            options: Any = self.options
            return Upload(firsts[0], options, model=self.model, priority=self.priority)
        if self.task == "translate":
            fields = {
                name: getattr(self, name) for name in ("model", "priority", "source", "target")
            }
            return _requests.translation(self.options, None, text=firsts[0], **fields)
        kind = partial(kind, model=self.model, priority=self.priority)
        if self.task == "answer":
            return kind(question=rows[0][0], context=rows[0][1])
        request = kind(truncate=self.options.get("truncate"))
        if self.task == "classify":
            inputs: list[Any] = [row if len(row) == 2 else row[0] for row in rows]
            request.inputs.extend(_requests.write_inputs(inputs))
        else:
            request.texts.extend(firsts)
        return request

    def _prompt(self, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        text = self.prefix + given
        return [{"role": "user", "content": text}] if self.task == "chat" else text

    async def made_up_rows(self, stub: Any, lengths: range, rng: random.Random) -> Iterator[Row]:
        """Random words, whose tokens the server has counted."""
        words = _WORDS.split()
        texts = ["a", *(f"a {word}" for word in words)]
        prompts = _requests.write_prompts([self._prompt(text) for text in texts])
        reply = await stub.Tokenize(pb.TokenizeRequest(model=self.model, prompts=prompts))
        least, *counts = (len(entry.ids) for entry in reply.token_ids)
        cost = max(1, min(counts) - least)
        words = [word for word, count in zip(words, counts, strict=True) if count - least <= cost]
        if lengths.start < least:
            raise InputError(f"This model's shortest prompt for {self.task} has {least} tokens")

        def make() -> Row:
            text = " ".join(["a", *rng.choices(words, k=(rng.choice(lengths) - least) // cost)])
            return (_QUESTION, text) if self.task == "answer" else (text,)

        return iter(make, None)
