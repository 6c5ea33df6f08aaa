"""Has Piper read a line. In a process of its own, since Octavo takes ONNX Runtime's threads."""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

if __name__ == "__main__":
    line, phonemes, output = sys.argv[1:]
    files = (hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    voice = PiperVoice.load(*files)
    voice.config.espeak_voice = phonemes
    parts = voice.synthesize(line, SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.7))
    sound = np.concatenate([part.audio_float_array for part in parts])
    np.savez(output, sound=sound, rate=voice.config.sample_rate)
