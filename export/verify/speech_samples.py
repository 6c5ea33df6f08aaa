"""The windows that export measures a speech model on, each with the tokens of its text."""

from collections.abc import Sequence

from octavo.engine.sources import Audio
from octavo.export.verify.babble import babble
from octavo.model import log_mel
from octavo.model.bundle import Bundle

_LINES_A_WINDOW = 1, 4, 2, 3, 5, 3  # few windows, since each is 1,500 tokens for the encoder
_MOST_TOKENS = 96


def speech_samples(lines: Sequence[str], bundle: Bundle) -> list[tuple[Audio, list[int]]]:
    manifest, samples, start = bundle.manifest, [], 0
    speech, frames = manifest.speech, manifest.max_source_tokens * log_mel.FRAMES_PER_TOKEN
    assert speech and manifest.generation.start_token is not None
    language = speech.language or next(iter(speech.languages), "")
    language = "en" if "en" in speech.languages and not speech.language else language
    opening = [manifest.generation.start_token, *speech.task_tokens(language, speech.translates)]
    for number, count in enumerate(_LINES_A_WINDOW):
        if not (text := " ".join(lines[start : (start := start + count)])):
            break
        sound = babble(text, number)[: frames * log_mel.HOP]
        features = log_mel.log_mel(log_mel.mel_power(sound, speech.mel_bands, frames))
        first = speech.no_timestamps_token if number % 2 else speech.first_timestamp
        words = bundle.tokenizer.output.encode(f" {text}", add_special_tokens=False).ids
        tokens = [*opening, first, *words][: min(_MOST_TOKENS, manifest.context_length)]
        samples.append((Audio.of(features, manifest.max_source_tokens), tokens))
    return samples
