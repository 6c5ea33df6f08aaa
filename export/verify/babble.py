"""Sound with the spectrum and the rhythm of speech, on which a speech model is measured.

Export has no recordings and no voice. So each letter of a line becomes one short sound.
"""

import numpy as np

from octavo.model.log_mel import SAMPLE_RATE, Samples

# The first three formants of each voiced letter, in hertz.
_VOICED = {
    "a": (700, 1500, 2500),
    "e": (520, 1850, 2500),
    "iy": (320, 2200, 2900),
    "o": (520, 900, 2450),
    "uw": (340, 850, 2300),
    "l": (360, 1100, 2700),
    "r": (420, 1200, 1600),
    "mn": (260, 1300, 2400),
    "bdgv": (220, 1600, 2600),
}
_HISSES = {"sxz": 6000, "cjkq": 2800, "t": 4200, "fhp": 1500}  # the middle of each one's noise
_VOICES = (110, 0.3, 1e-4), (200, 0.05, 0), (150, 0.8, 3e-3)  # pitch, loudness and room noise
_LETTER, _STOP = SAMPLE_RATE // 13, SAMPLE_RATE // 3  # in samples


def babble(text: str, voice: int) -> Samples:
    pitch, loudness, noise = _VOICES[voice % len(_VOICES)]
    random, sounds = np.random.default_rng(voice), [np.zeros(_STOP)]
    hertz = np.fft.rfftfreq(_LETTER, 1 / SAMPLE_RATE)
    for number, letter in enumerate(text.lower()):
        letter = chr(ord("a") + ord(letter) % 26) if letter.isalpha() and letter > "z" else letter
        if formants := next((each for key, each in _VOICED.items() if letter in key), None):
            period = round(SAMPLE_RATE / pitch / (1 + 0.15 * np.cos(number / 5)))
            source = 1.0 * (np.arange(_LETTER) % period == 0)
            shape = sum(400 / each / (1 + ((hertz - each) / 70) ** 2) for each in formants)
        elif middle := next((each for key, each in _HISSES.items() if letter in key), None):
            source = 0.005 * random.standard_normal(_LETTER)
            shape = 1 / (1 + ((hertz - middle) / 900) ** 2)
        else:
            sounds.append(np.zeros(_STOP if letter in ".,;:?!" else _LETTER // 4))
            continue
        sounds.append(np.fft.irfft(np.fft.rfft(source) * shape, _LETTER) * np.kaiser(_LETTER, 3))
    whole = np.concatenate(sounds)
    whole *= loudness / (np.abs(whole).max() or 1)
    whole += noise * random.standard_normal(len(whole))
    return (np.round(whole * 2**15) / 2**15).astype(np.float32)
