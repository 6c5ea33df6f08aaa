"""faster-whisper, with int8 weights."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import worker

_RATE = 16_000


def convert(model: str, precision: str, folder: str) -> None:
    from ctranslate2.converters import TransformersConverter

    files = ["tokenizer.json", "preprocessor_config.json"]
    TransformersConverter(model, copy_files=files).convert(
        folder, quantization=precision, force=True
    )


def load(job: worker.Job) -> Callable[..., list[Any]]:
    settings, paths = job["settings"], job["prompts"]
    from faster_whisper import BatchedInferencePipeline, WhisperModel, decode_audio

    workers, batch = settings["workers"], settings.get("batch")
    model = WhisperModel(
        job["folder"],
        "cpu",
        compute_type="int8",
        cpu_threads=settings["threads"],
        num_workers=workers,
    )
    options = {"language": "en", "beam_size": job["beams"], "without_timestamps": False}
    options |= settings.get("options", {})

    def one_by_one(own: list[str]) -> list[str]:
        return ["".join(each.text for each in model.transcribe(path, **options)[0]) for path in own]

    def as_one_recording(own: list[str]) -> list[str]:
        """It batches only within a recording, so it is given the clips joined, and their places."""
        sounds = [*map(decode_audio, own)]
        ends = [*accumulate((len(each) / _RATE for each in sounds), initial=0.0)]
        places = [{"start": start, "end": end} for start, end in pairwise(ends)]
        segments, _ = BatchedInferencePipeline(model).transcribe(
            np.concatenate(sounds), clip_timestamps=places, batch_size=batch, **options
        )
        texts = [""] * len(own)
        for each in segments:
            texts[int(np.abs(np.array(ends[:-1]) - each.seek / 100).argmin())] += each.text
        return texts

    def run() -> list[str]:
        size, transcribe = batch or 1, as_one_recording if batch else one_by_one
        groups = [paths[start : start + size] for start in range(0, len(paths), size)]
        with ThreadPoolExecutor(settings.get("callers", workers)) as threads:
            return [text for texts in threads.map(transcribe, groups) for text in texts]

    return run


if __name__ == "__main__":
    worker.main(convert, load)
