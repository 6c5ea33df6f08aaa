"""The requests. Each has a number or random tokens, so the prefix cache has seen none."""

import random
import re
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

from benchmarks.workloads import PREFIX
from octavo.client._requests import generation, write_prompts
from octavo.proto.v1 import inference_pb2 as pb

_LINES_A_CHAT, _CHAT_TOKENS = 4, 64
_ORDINARY_IDS = range(100, 30_000)  # in the vocabularies of both models
_ONE_SENTENCE = re.compile(r"[^.!?]+\.")


class Inputs:
    def __init__(self, source: Path) -> None:
        lines = map(str.strip, source.read_text(encoding="utf-8-sig").splitlines())
        self._lines = list(dict.fromkeys(filter(None, lines)))
        self._sentences = list(filter(_ONE_SENTENCE.fullmatch, self._lines))
        if len(self._sentences) < _LINES_A_CHAT:
            raise SystemExit(f"{source} has too few lines that are one whole sentence")
        self._numbers, self._random = count(1), random.Random(0)

    def calls(self, model: str, **options: Any) -> Iterator[pb.GenerateRequest]:
        """A model's usual calls: a line to translate, or a few lines to talk about."""
        if model == "t5":
            for line in self._numbered(self._lines):
                yield generate(model, [PREFIX + line], **options)
        while True:
            text = " ".join(self._random.sample(self._lines, _LINES_A_CHAT))
            content = f"Report {next(self._numbers)}: {text}\n\nExplain this report."
            options = {"max_tokens": _CHAT_TOKENS} | options
            yield generate(model, [[{"role": "user", "content": content}]], **options)

    def batch(self, prompts: int) -> pb.GenerateRequest:
        """The same lines each time, and so the same work."""
        lines = islice(self._numbered(self._lines, shuffles=False), prompts)
        return generate("t5", [PREFIX + line for line in lines])

    def document(self, sentences: int) -> pb.TranslateRequest:
        lines = islice(self._numbered(self._sentences, shuffles=False), sentences)
        return pb.TranslateRequest(model="t5", text="\n\n".join(lines), source="en", target="de")

    def tokens(self, model: str, read: int, written: int) -> pb.GenerateRequest:
        ids = self._random.choices(_ORDINARY_IDS, k=read)
        return generate(model, [ids], max_tokens=written, ignore_eos=True)

    def texts(self, texts: int, lines: int) -> pb.EmbedRequest:
        joined = [" ".join(self._random.choices(self._lines, k=lines)) for _ in range(texts)]
        return pb.EmbedRequest(model="embed", texts=joined, truncate=True)

    def _numbered(self, lines: list[str], shuffles: bool = True) -> Iterator[str]:
        """A source is cached whole, so one short number for each lap of the lines is enough."""
        while True:
            number = next(self._numbers)
            for line in self._random.sample(lines, len(lines)) if shuffles else lines:
                yield f"{number}: {line}"


def generate(model: str, prompts: list[Any], **options: Any) -> pb.GenerateRequest:
    return generation(write_prompts(prompts), options, model=model)  # type: ignore[arg-type]
