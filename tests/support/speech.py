"""Speech that Piper synthesizes, files of it in any format, and transformers' Whisper."""

import io
import re
import sys
from fractions import Fraction
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import av
import numpy as np

from support import kept
from support.programs import output_of
from support.store import content_digest

WHISPER_TINY = "openai/whisper-tiny"
RATE = 16_000
LINES = [  # that whisper-tiny hears right in this voice
    "Her brother keeps bees in the garden behind the old school.",
    "We walked along the river early in the morning.",
    "The children were playing in the garden all day.",
    "Please bring a warm coat because the evenings are cold in the mountains.",
    "The museum has a new painting of a ship in a storm.",
    "There is a large table in the middle of the room.",
    "They will travel to the north in the winter.",
    "I would like a cup of coffee with my breakfast.",
    "A yellow bird was sitting on the roof of the station.",
    "If the weather is good tomorrow, we will paint the fence.",
    "It was raining when we arrived at the hotel.",
]
GERMAN = "Das Wetter ist heute sehr gut."
# By suffix: the container, the codec and a rate that it takes.
FORMATS = {
    "wav": ("wav", "pcm_s16le", 44_100),
    "flac": ("flac", "flac", 96_000),
    "mp3": ("mp3", "libmp3lame", 22_050),
    "ogg": ("ogg", "libopus", 48_000),
    "m4a": ("ipod", "aac", 32_000),
    "webm": ("webm", "libopus", 48_000),
}


@cache
def spoken(line, phonemes="en-us"):
    """Samples at 16 kHz. There is only an English voice, so other `phonemes` have its accent."""

    def make(folder):
        output_of(sys.executable, "-P", script, line, phonemes, folder / "sound.npz")

    script, name = Path(__file__).with_name("voice.py"), sha256(f"{phonemes} {line}".encode())
    recipe = content_digest(script), version("piper-tts")
    with np.load(
        kept.STORE.get(f"spoken-{name.hexdigest()[:12]}", recipe, make) / "sound.npz"
    ) as made:
        return resampled(made["sound"], made["rate"].item(), RATE)


def resampled(sound, rate, wanted):
    size = round(len(sound) * wanted / rate)
    return (np.fft.irfft(np.fft.rfft(sound), size) * size / len(sound)).astype(np.float32)


def silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def noise(seconds, level):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def talk(lines, pause=0.3):
    return np.concatenate([part for line in lines for part in (spoken(line), silence(pause))])


def encoded(sound, suffix=None, channels=1, codec=None, rate=None, **options):
    """A file's bytes. With no suffix it is a WAV that holds the very samples."""
    container, usual_codec, usual_rate = FORMATS.get(suffix, ("wav", "pcm_f32le", RATE))
    rate, layout, file = rate or usual_rate, f"{channels}c", io.BytesIO()
    sound = sound if rate == RATE else resampled(sound, RATE, rate)
    with av.open(file, "w", container, options) as output:
        stream = output.add_stream(
            codec or usual_codec, rate, {"strict": "experimental"}, layout=layout
        )
        for start in range(0, len(sound), 4096):
            interleaved = sound[start : start + 4096].repeat(channels)[None]
            frame = av.AudioFrame.from_ndarray(interleaved, "flt", layout)
            frame.sample_rate, frame.pts, frame.time_base = rate, start, Fraction(1, rate)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def words(text):
    return re.findall(r"[\w']+", text.lower())


class WhisperOracle:
    def __init__(self, folder):
        import transformers

        self.model = transformers.WhisperForConditionalGeneration.from_pretrained(folder).eval()
        self._extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)

    def features(self, sound):
        return self._extractor(sound, sampling_rate=RATE, return_tensors="pt").input_features

    def first_window(self, sound, timestamps, **options):
        """The tokens that it writes, without those that it starts from or its end token."""
        tokens = self.model.generate(
            self.features(sound),
            return_timestamps=timestamps,
            force_unique_generate_call=True,
            **options,
        )[0].tolist()
        config = self.model.generation_config
        tokens = tokens[len(tokens) - tokens[::-1].index(config.decoder_start_token_id) :]
        tokens = tokens[2 * config.is_multilingual + (not timestamps) :]
        return tokens[:-1] if tokens[-1] == config.eos_token_id else tokens
