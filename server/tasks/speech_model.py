"""Has a speech model hear one window: its language, whether it has speech, and its words."""

import math
import time
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from octavo.engine.jobs import Caller, Decoding, Job, TimestampRules, Update
from octavo.engine.sources import Audio
from octavo.proto.v1.options import Options
from octavo.server.models.served_model import ServedModel
from octavo.server.speech.windows import Window
from octavo.server.tasks.generate import check_fit
from octavo.server.tasks.options import Strategy, default_max_tokens, resolve
from octavo.server.tasks.task import Lease

# The thresholds and temperatures of Whisper's own implementation.
_MOST_COMPRESSION, _LEAST_LOGPROB, _NO_SPEECH = 2.4, -1.0, 0.6
_TEMPERATURES = 0.2, 0.4, 0.6, 0.8, 1.0
_FAVOUR = 100.0  # as a bias, it leaves no other token a chance


class Manner(NamedTuple):
    """How a call's windows are decoded."""

    prompt: list[int]
    translates: bool
    timestamps: bool
    num_beams: int
    temperature: float
    falls_back: bool


class Overlap(NamedTuple):
    """Text from the window before, that this one's answer starts with."""

    tokens: Sequence[int] = ()
    avg_logprob: float = 0.0


class Attempt(NamedTuple):
    tokens: list[int]  # without the end token
    is_cut: bool
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float

    @property
    def loops(self) -> bool:
        return self.compression_ratio > _MOST_COMPRESSION

    @property
    def is_unsure(self) -> bool:
        return self.avg_logprob < _LEAST_LOGPROB

    def is_silence(self, is_faint: bool) -> bool:
        """For faint noise Whisper writes "you" or "Thank you", and is sure of it."""
        return self.no_speech_prob > _NO_SPEECH and (self.is_unsure or is_faint)


class SpeechModel:
    """A window's jobs follow each other, and all but the first find it encoded in the cache."""

    def __init__(self, model: ServedModel, manner: Manner, caller: Caller) -> None:
        speech, start = model.manifest.speech, model.manifest.generation.start_token
        assert speech and start is not None
        self._model, self._speech, self._start = model, speech, start
        self._manner, self._job = manner, partial(Job, caller=caller)
        self._end_tokens = frozenset(model.manifest.generation.end_tokens)
        self.most_overlap = model.manifest.context_length // 6  # tokens

    def largest_job(self, audio: Audio) -> Job:
        """It stands for all of a window's, and is refused if the cache cannot hold it."""
        language = next(iter(self._speech.languages), "")
        job = self._writing(audio, language, self._manner.temperature, [0] * self.most_overlap)
        job = replace(job, rereads=False)
        check_fit(self._model, job, "num_beams")
        return job

    async def hear(
        self, lease: Lease, window: Window, language: str, overlap: Overlap
    ) -> tuple[str, Attempt]:
        """Without a `language`, it detects one. It returns the best of its attempts."""
        audio, prompt = window.audio, [self._start, self._speech.no_speech_token]
        scoring = _one_of(self._end_tokens)._replace(scored_tokens=1)
        scored = await _run(lease, self._job(prompt, scoring, audio))
        no_speech_prob = math.exp(scored.prompt_logprobs[0].chosen)
        language = language or await self._detect(lease, audio)
        begun = [self._speech.first_timestamp, *overlap.tokens] if overlap.tokens else []
        first, attempts = self._manner.temperature, []
        later = [each for each in _TEMPERATURES if each > first and self._manner.falls_back]
        for temperature in (first, *later):
            job = self._writing(audio, language, temperature, begun)
            (output,) = (await _run(lease, job)).outputs
            is_cut, count = output.finish_reason == "length", len(output.tokens)
            tokens = begun + [token for token in output.tokens if token not in self._end_tokens]
            power = job.decoding.length_penalty if job.decoding.num_beams > 1 else 1
            total = (output.score or 0.0) * count**power + overlap.avg_logprob * len(begun)
            text = self.text_of(tokens).strip().encode()
            figures = total / (count + len(begun)), len(text) / len(zlib.compress(text))
            attempt = Attempt(tokens, is_cut, temperature, *figures, no_speech_prob)
            if attempt.is_silence(window.is_faint) or not (attempt.loops or attempt.is_unsure):
                return language, attempt
            attempts.append(attempt)
        return language, max(attempts, key=lambda each: (not each.loops, each.avg_logprob))

    def text_of(self, tokens: list[int]) -> str:
        words = [token for token in tokens if token < self._speech.first_timestamp]
        return str(self._model.tokenizer.output.decode(words))

    async def _detect(self, lease: Lease, audio: Audio) -> str:
        codes = {token: code for code, token in self._speech.languages.items()}
        update = await _run(lease, self._job([self._start], _one_of(codes), audio, rereads=True))
        return codes[update.outputs[0].tokens[0]]

    def _writing(self, audio: Audio, language: str, temperature: float, begun: list[int]) -> Job:
        speech, manner, manifest = self._speech, self._manner, self._model.manifest
        prompt = [speech.previous_token, *manner.prompt] if manner.prompt else []
        prompt += [self._start, *speech.task_tokens(language, manner.translates)]
        prompt += begun if manner.timestamps else [speech.no_timestamps_token]
        defaults, room = manifest.generation, manifest.context_length - len(prompt)
        # Whisper's max_length leaves its prompt out.
        options = Options(max_tokens=min(room, default_max_tokens(defaults, 0, room)))
        strategy = Strategy(temperature, 1 if temperature else manner.num_beams, 1, 1)
        decoding = resolve(options, strategy, manifest, len(prompt))._replace(
            first_bans=() if begun else speech.first_bans,
            timestamps=self._timestamp_rules(len(begun)) if manner.timestamps else None,
            wants_score=True,
        )
        seed = int.from_bytes(audio.digest) + round(100 * temperature)
        return self._job(prompt, decoding, audio, seed, rereads=True)

    def _timestamp_rules(self, begun: int) -> TimestampRules:
        first, latest = self._speech.first_timestamp, self._speech.latest_first_timestamp
        latest = self._model.manifest.vocabulary_size if latest is None else latest
        return TimestampRules(min(self._end_tokens, default=first), first, first + latest, begun)


def _one_of(tokens: Collection[int]) -> Decoding:
    biases = tuple((token, _FAVOUR) for token in tokens)
    return Decoding(1, end_tokens=frozenset(tokens), logit_bias=biases)


async def _run(lease: Lease, job: Job) -> Update[Job]:
    with lease.submit([replace(job, arrival=time.monotonic())]) as mailbox:
        (update,) = await anext(aiter(mailbox))
    return update
