"""Recordings of English lines, which Piper's voices read. They are kept under build/speech."""

import hashlib
import json
import random
import wave
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

RATE = 22_050  # the voices' own
_FOLDER = Path(__file__).parents[2] / "build" / "speech"
_VOICES = "ljspeech", "john"
_NOISE = 30  # of 32,768: a quiet room

Sound = NDArray[np.int16]


class Recording(NamedTuple):
    path: Path
    text: str
    seconds: float


def clips(lines: Sequence[str], count: int) -> list[Recording]:
    """Of 5 to 30 s, each of whole lines in one voice."""
    rng, unread, found = random.Random(0), iter(lines), list[Recording]()
    while len(found) < count:
        wanted, texts, sounds = rng.uniform(5, 25) * RATE, [], list[Sound]()
        while sum(map(len, sounds)) < wanted:
            texts.append(next(unread))
            sounds += [_spoken(texts[-1], len(found)), _pause(0.3)]
        if sum(map(len, sounds)) <= 30 * RATE:
            found.append(save(sounds, " ".join(texts)))
    return found


def talk(lines: Sequence[str], seconds: float, seed: int = 0) -> Recording:
    """About one line in eight has a pause of 5 to 45 s after it, and then the other voice."""
    rng, unread, texts, sounds, voice = random.Random(seed), iter(lines), [], list[Sound](), 0
    while sum(map(len, sounds)) < seconds * RATE:
        texts.append(next(unread))
        is_long = rng.random() < 1 / 8
        pause = rng.uniform(5, 45) if is_long else rng.uniform(0.1, 0.8)
        sounds += [_spoken(texts[-1], voice), _pause(pause)]
        voice += is_long
    return save(sounds, " ".join(texts))


def save(sounds: Sequence[Sound], text: str) -> Recording:
    whole = np.concatenate(sounds) + np.random.default_rng(0).normal(
        0, _NOISE, sum(map(len, sounds))
    )
    data = whole.clip(-(2**15), 2**15 - 1).astype("<i2").tobytes()
    path = _FOLDER / f"{hashlib.sha256(data).hexdigest()[:16]}.wav"
    if not path.exists():
        _FOLDER.mkdir(parents=True, exist_ok=True)
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(data)
    return Recording(path, text, len(whole) / RATE)


def word_error_rate(references: Sequence[str], answers: Sequence[str]) -> float:
    """In percent, after Whisper's own normalization of English."""
    import jiwer
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    path = Path(hf_hub_download("openai/whisper-tiny", "normalizer.json"))
    normalize: Any = EnglishTextNormalizer(json.loads(path.read_text()))  # type: ignore[no-untyped-call]
    return 100 * float(jiwer.wer([*map(normalize, references)], [*map(normalize, answers)]))


def _pause(seconds: float) -> Sound:
    return np.zeros(round(seconds * RATE), np.int16)


def _spoken(line: str, voice: int) -> Sound:
    from piper import SynthesisConfig

    name = _VOICES[voice % len(_VOICES)]
    path = _FOLDER / "lines" / f"{name}-{hashlib.sha256(line.encode()).hexdigest()[:16]}.npy"
    if not path.exists():
        repeatable = SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.7)
        parts = [each.audio_int16_array for each in _voice(name).synthesize(line, repeatable)]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.concatenate([_pause(0), *parts]))
    sound: Sound = np.load(path)
    return sound


@cache
def _voice(name: str) -> Any:
    from piper import PiperVoice

    file = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", file + end) for end in ("", ".json"))
    return PiperVoice.load(model, config)
