"""A recording's transcript, from the call's fields to its segments."""

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from octavo.engine.jobs import Caller
from octavo.model.bundle_tokenizer import MAX_CHARACTERS_PER_TOKEN
from octavo.model.errors import quoted
from octavo.model.language_codes import spoken_language
from octavo.model.log_mel import FRAME_RATE
from octavo.proto.v1.options import Options
from octavo.server.errors import invalid
from octavo.server.models.served_model import ServedModel
from octavo.server.speech.recording import Recording
from octavo.server.speech.segments import Stretch, is_sparse, settle
from octavo.server.speech.windows import Window, Windows
from octavo.server.tasks.options import choose_strategy
from octavo.server.tasks.speech_model import Attempt, Manner, Overlap, SpeechModel
from octavo.server.tasks.task import Demand, Lane, Lease, Task
from octavo.server.warnings import CallWarning, WarningKind, cut_warning

_MISSING_SECONDS = 0.15  # that an encoder's padding does not explain


class Listening(NamedTuple):
    """How a call wants its recording heard: the request's fields of the same names."""

    language: str = ""
    translate: bool | None = None
    prompt: str = ""
    timestamps: bool | None = None
    num_beams: int | None = None
    temperature: float | None = None
    fallback: bool | None = None


class Segment(NamedTuple):
    start: float  # in seconds
    end: float
    text: str
    token_ids: list[int]
    avg_logprob: float  # this and the rest are of its window
    no_speech_prob: float
    compression_ratio: float
    temperature: float


class Transcript(NamedTuple):
    """All of it, or in a stream, what it has gained."""

    segments: list[Segment]
    language: str
    duration: float
    position: float  # up to where the recording has been heard
    warnings: list[CallWarning]

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments)


class Transcribe(Task[Transcript]):
    """With `stream_to`, each window's part goes there, and the result is the last part."""

    name, field = "transcribe", "audio"

    def __init__(
        self,
        model: ServedModel,
        audio: bytes,
        asked: Listening,
        stream_to: Callable[[Transcript], Awaitable[None]] | None = None,
    ) -> None:
        super().__init__(model, [audio])
        assert model.manifest.speech
        self._speech, self._asked, self._stream_to = model.manifest.speech, asked, stream_to
        self.is_streamed = stream_to is not None
        self._segments: list[Segment] = []
        self._held: tuple[Segment, Overlap] | None = None  # for the next window to write again
        self._has_text, self._told_warnings = False, 0

    @property
    def input_lane(self) -> Lane:
        return "worker"

    def prepare(self, caller: Caller) -> Demand:
        self._language, manner = self._read_fields()
        self._listener = SpeechModel(self.model, manner, caller)
        self._recording = Recording(self.inputs[0])
        tokens = self.model.manifest.max_source_tokens
        self._windows = Windows(self._recording, self._speech.mel_bands, tokens)
        self._first = self._windows.at(0)
        audio = self._first.audio if isinstance(self._first, Window) else self._windows.silence
        count = math.ceil(self._recording.seconds * FRAME_RATE / self._windows.size)
        return Demand([self._listener.largest_job(audio)], max(1, count), is_serial=True)

    async def run(self, lease: Lease) -> None:
        recording, found, self._first = self._recording, self._first, None
        while recording.length is None:
            await lease.work(recording.check_more)
        if recording.missing_seconds > _MISSING_SECONDS:
            place = "" if recording.first_gap is None else f", first at {recording.first_gap:.1f} s"
            lack = f"it lacks {recording.missing_seconds:.1f} s of sound{place}"
            self._warn("missing_audio", f"the file is cut, damaged or has gaps: {lack}")
        counted = 0.0
        while found is not None:
            start = await self._hear(lease, found) if isinstance(found, Window) else found
            position = min(start / FRAME_RATE, recording.seconds)
            lease.count_audio(position - counted)
            counted = position
            if position == recording.seconds:
                break
            if self._stream_to:
                await self._stream_to(self._take_news(position))
            found = await lease.work(partial(self._windows.at, start))
        self._release_held()
        lease.count_audio(recording.seconds - counted)

    def finish(self) -> Transcript:
        return self._take_news(self._recording.seconds)

    async def _hear(self, lease: Lease, window: Window) -> int:
        """Returns the frame at which to go on."""
        listener, overlap = self._listener, Overlap()
        if self._held and window.start < self._held[0].end * FRAME_RATE:
            overlap = self._held[1]
        language, attempt = await listener.hear(lease, window, self._language, overlap)
        is_silence = attempt.is_silence(window.is_faint)
        if is_noise := window.is_faint and attempt.is_unsure and not is_silence:
            span = _span(window, window.length)
            self._warn("unsure_speech", f"a faint sound {span} is not clear, and is left out")
        if overlap.tokens and not (is_silence or is_noise):
            self._held = None  # which this window has written again
        self._release_held()
        if is_silence or is_noise:  # and so its language means nothing
            return window.start + window.length
        first_timestamp = self._speech.first_timestamp
        settled = settle(window, attempt.tokens, first_timestamp, listener.most_overlap)
        segments = [self._segment(window, each, attempt) for each in settled.stretches]
        if settled.overlap:
            self._held = segments.pop(), Overlap(settled.overlap, attempt.avg_logprob)
        self._add(segments)
        self._language = language if self._has_text or self._held else self._language
        span = _span(window, settled.advance)
        if attempt.loops or attempt.is_unsure:
            fault = "repeats itself" if attempt.loops else "is a poor guess"
            self._warn("unsure_speech", f"the text {span} {fault}")
        elif attempt.is_cut and settled.advance == window.length:
            self._warn("cut_sentence", f"the text {span} was cut at its most tokens")
        elif is_sparse(window, settled.stretches):
            self._warn(
                "unsure_speech", f"the text {span} is little for its sound, and may lack some"
            )
        return window.start + settled.advance

    def _segment(self, window: Window, stretch: Stretch, attempt: Attempt) -> Segment:
        frames = window.start + stretch.start, window.start + stretch.end
        times = (min(frame / FRAME_RATE, self._recording.seconds) for frame in frames)
        figures = (getattr(attempt, name) for name in Segment._fields[4:])
        text = self._listener.text_of(stretch.tokens)
        return Segment._make([*times, text, stretch.tokens, *figures])

    def _release_held(self) -> None:
        held, self._held = self._held, None
        self._add([held[0]] if held else [])

    def _add(self, segments: list[Segment]) -> None:
        for each in segments:
            if each.text.strip():
                self._segments += [
                    each if self._has_text else each._replace(text=each.text.lstrip())
                ]
                self._has_text = True

    def _take_news(self, position: float) -> Transcript:
        segments, warnings = self._segments, self.warnings[self._told_warnings :]
        self._segments, self._told_warnings = [], len(self.warnings)
        return Transcript(segments, self._language, self._recording.seconds, position, warnings)

    def _warn(self, kind: WarningKind, message: str) -> None:
        self.warnings.append(CallWarning(kind, message, 0, 0))

    def _read_fields(self) -> tuple[str, Manner]:
        asked, speech, defaults = self._asked, self._speech, self.model.manifest.generation
        options = Options(num_beams=asked.num_beams, temperature=asked.temperature)
        strategy = choose_strategy(options, defaults, streams=False)  # a window is sent whole
        return self._read_language(), Manner(
            prompt=self._read_prompt(),
            translates=speech.translates if asked.translate is None else asked.translate,
            timestamps=asked.timestamps is not False,
            num_beams=strategy.num_beams,
            temperature=strategy.temperature,
            falls_back=asked.fallback is not False,
        )

    def _read_language(self) -> str:
        asked, speech = self._asked, self._speech
        if asked.translate and not speech.languages:
            raise invalid("translate", "a model that knows only English cannot translate")
        if not asked.language:
            return speech.language if speech.languages else "en"
        if not (language := spoken_language(speech.spoken, asked.language)):
            known = ", ".join(speech.spoken)
            remedy = f"Leave it out to have it detected, or give one of {known}."
            raise invalid("language", f"the model lacks {quoted(asked.language)}. {remedy}")
        return language

    def _read_prompt(self) -> list[int]:
        """It keeps its end, as Whisper's own implementation does."""
        room, text = self.model.manifest.context_length // 2 - 1, self._asked.prompt.strip()
        if not text:
            return []
        end = f" {text}"[-room * MAX_CHARACTERS_PER_TOKEN :]  # bounds the work
        ids: list[int] = self.model.tokenizer.output.encode(end, add_special_tokens=False).ids
        if max(ids) >= min(self.model.manifest.generation.end_tokens, default=math.inf):
            token = self.model.tokenizer.output.id_to_token(max(ids))
            raise invalid("prompt", f"must be plain text, and has the special token {token}")
        if len(ids) > room:
            self.warnings.append(cut_warning("prompt", room, True, 0))
        return ids[-room:]


def _span(window: Window, frames: int) -> str:
    return f"from {window.start / FRAME_RATE:.1f} to {(window.start + frames) / FRAME_RATE:.1f} s"
