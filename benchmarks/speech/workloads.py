"""The workloads of speech. Their recordings take a while, so each is made only if it is chosen."""

from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.speech.recordings import Recording, clips
from benchmarks.workloads import Settings, Workload
from octavo.engine.backends.cores import usable_cores

SIZES = "tiny", "base", "small"
_CALLERS = 16


def transcribing(
    size: str, recordings: Sequence[Recording], beams: int, tried: list[Settings], callers: int = 1
) -> Workload:
    return Workload(
        "transcribe",
        f"openai/whisper-{size}",
        [str(each.path) for each in recordings],
        0,
        {"faster_whisper": tried},
        beams=beams,
        references=[each.text for each in recordings],
        callers=callers,
        audio_seconds=sum(each.seconds for each in recordings),
    )


def _crowd(size: str, beams: int, lines: list[str]) -> Workload:
    cores = usable_cores()
    tried: list[Settings] = [
        {"workers": cores, "threads": 1, "callers": 2 * cores},
        {"workers": cores, "threads": 1, "batch": _CALLERS // cores},
        {"workers": 1, "threads": cores, "batch": _CALLERS},
    ]
    return transcribing(size, clips(lines, _CALLERS), beams, tried, _CALLERS)


def _alone(size: str, beams: int, lines: list[str]) -> Workload:
    usual: Settings = {"workers": 1, "threads": usable_cores()}
    tried = [usual, usual | {"batch": 1}]
    return transcribing(size, clips(lines, _CALLERS // 4), beams, tried)


WORKLOADS: dict[str, Callable[[list[str]], Workload]] = {
    f"speech-{size}{beam}{one}": partial(make, size, beams)
    for size in SIZES
    for one, make in (("", _crowd), ("-one", _alone))
    for beam, beams in (("", 1), ("-beam", 5))
}
