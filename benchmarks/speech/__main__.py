"""Measures Whisper's word errors, its memory, and how long it keeps another model waiting."""

import argparse
import time
import wave
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from threading import Event

import numpy as np

from benchmarks.contenders import Octavo, Peer
from benchmarks.processes import Server
from benchmarks.speech.recordings import RATE, Recording, clips, save, talk, word_error_rate
from benchmarks.speech.workloads import SIZES, transcribing
from benchmarks.workloads import SMOL
from octavo.client import Client
from octavo.engine.backends.cores import usable_cores

_CLIPS, _TALK_LINE = 64, 400  # the talk starts at another line than the clips
_CALLERS = 16


def precision(size: str, lines: list[str]) -> str:
    workload, rates = transcribing(size, clips(lines, _CLIPS), 1, [], _CALLERS), []
    for each in ("int8", "fp32"):
        with Octavo(replace(workload, precision=each)) as server:
            rates.append(word_error_rate(workload.references, server.run()[1]))
    words = sum(len(each.split()) for each in workload.references)
    return f"{rates[0]:.2f}% of {words} words wrong at int8, and {rates[1]:.2f}% at fp32"


def long(size: str, lines: list[str]) -> str:
    recording = talk(lines[_TALK_LINE:], 600)
    workload = transcribing(size, [recording], 5, [])
    with Octavo(workload) as server, Client(server.address) as client:
        results = {"Octavo": server.run()}
        quiet = client.transcribe(save([np.zeros(60 * RATE, np.int16)], "").path).text
    for name, options in {"faster-whisper": {}, "with its VAD": {"vad_filter": True}}.items():
        settings = {"workers": 1, "threads": usable_cores(), "options": options}
        with Peer("faster_whisper", workload, settings) as peer:
            results[name] = peer.run()
    figures = (
        f"{name} {word_error_rate([recording.text], texts):.2f}% in {seconds:.0f} s"
        for name, (seconds, texts) in results.items()
    )
    return f"of {recording.seconds:.0f} s, {', '.join(figures)}; a silent minute gave {quiet!r}"


def memory(size: str, lines: list[str]) -> str:
    with wave.open(str(talk(lines[_TALK_LINE:], 360).path)) as file:
        sound, figures = np.frombuffer(file.readframes(360 * RATE), np.int16), []
    for repeats in (1, 10):
        # Each copy gets its own noise. The cache would grow to keep windows that come again.
        path = save([sound] * repeats, "").path
        flags = f"openai/whisper-{size}", "--max-queue-bytes=256MiB"
        with Server(*flags) as server, Client(server.address) as client:
            client.transcribe(path)
            peak, upload = server.peak_megabytes(), path.stat().st_size / 1e6
        figures.append(f"{6 * repeats} minutes {peak - upload:.0f} MB and {upload:.0f} of upload")
    return f"peak for {'; for '.join(figures)}"


def neighbour(size: str, lines: list[str]) -> str:
    models, recordings = (f"speech=openai/whisper-{size}", f"chat={SMOL}"), clips(lines, _CALLERS)
    with (
        Server(*models, "--no-prefix-cache") as server,
        Client(server.address) as client,
        ThreadPoolExecutor(_CALLERS) as callers,
    ):
        encoder = median(_encoder_seconds(client, each) for each in recordings[:5])
        alone, is_over = _gaps(client), Event()

        def keep_calling(first: int) -> None:
            for each in islice(cycle(recordings), first, None):
                client.transcribe(each.path, model="speech")
                if is_over.is_set():
                    return

        calls = [callers.submit(keep_calling, first) for first in range(_CALLERS)]
        try:
            beside = [gap for _ in range(4) for gap in _gaps(client)]
        finally:
            is_over.set()
        for call in calls:
            call.result()
    return (
        f"a call for one word takes {1000 * encoder:.0f} ms alone. A chat stream's longest gap "
        f"is {1000 * max(alone):.0f} ms alone, and beside {_CALLERS} callers "
        f"{1000 * max(beside):.0f} ms, with a p99 of {1000 * np.percentile(beside, 99):.0f} ms"
    )


def _encoder_seconds(client: Client, recording: Recording) -> float:
    """A whole call for one word, nearly all of which is the encoder's run."""
    with wave.open(str(recording.path)) as file:
        word = save([np.frombuffer(file.readframes(RATE // 2), np.int16)], "")
    started = time.perf_counter()
    client.transcribe(word.path, model="speech", language="en", timestamps=False, fallback=False)
    return time.perf_counter() - started


def _gaps(client: Client) -> Sequence[float]:
    chunks = client.stream("Once upon a time", model="chat", max_tokens=300, ignore_eos=True)
    gaps: list[float] = np.diff([time.perf_counter() for _ in chunks]).tolist()
    return gaps


def main() -> None:
    parts = {each.__name__: each for each in (precision, long, memory, neighbour)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speech", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--source", required=True, type=Path, help="English, a sentence a line")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(parts):
        parser.error(f"{', '.join(unknown)} is not among {', '.join(parts)}")
    lines = arguments.source.read_text(encoding="utf-8-sig").splitlines()
    if len(lines) < (least := _TALK_LINE + 200):
        parser.error(f"--source needs {least} lines, and has {len(lines)}")
    for name in arguments.names or parts:
        for size in arguments.sizes:
            print(f"{name}, whisper-{size}: {parts[name](size, lines)}", flush=True)


if __name__ == "__main__":
    main()
