"""The lines that export measures a bundle on, and the tokens that it makes of them."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from octavo.engine.backend import Backend
from octavo.engine.backends.cuda.modes import STANDARD
from octavo.engine.backends.devices import Device
from octavo.engine.backends.opening import open_backend
from octavo.engine.engine import Engine
from octavo.engine.jobs import Decoding, Job
from octavo.engine.sources import Audio, Source
from octavo.export.errors import ExportError
from octavo.export.verify.speech_samples import speech_samples
from octavo.model.bundle import Bundle
from octavo.model.bundle_tokenizer import ModelInput
from octavo.model.errors import InputError
from octavo.model.manifest import Manifest

MOST_LINES = 64
_CACHE_TOKENS = 2048
_INPUT_TOKENS = 128
_NEW_TOKENS = 24
_QUESTION = "What happened?"

Sample = tuple[Source, list[int]]  # as a probe has them


def built_in_lines() -> list[str]:
    return files("octavo.export.verify").joinpath("sample_text.txt").read_text("utf-8").splitlines()


def read_lines(path: Path) -> list[str]:
    """Up to MOST_LINES of the lines that have text, spread evenly over the file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = [text for line in file if (text := line.strip())]
    except UnicodeDecodeError as error:
        raise ExportError(f"{path} is not UTF-8. Save it as that. ({error})") from error
    if any("\0" in line for line in lines):  # as UTF-16 has, with no byte order mark
        raise ExportError(f"{path} is not UTF-8 text. Save it as that.")
    if not lines:
        raise ExportError(f"{path} has no text")
    count = min(len(lines), MOST_LINES)
    return [lines[number * len(lines) // count] for number in range(count)]


def open_for_samples(bundle: Bundle, device: Device) -> Backend:
    """In the standard mode, since the fused graphs have operators that only a real GPU runs."""
    backend = open_backend(bundle, device, STANDARD)
    if bundle.manifest.cache:
        backend.reserve(backend.limits.pages_for(_CACHE_TOKENS))
    return backend


def make_samples(lines: Sequence[str], bundle: Bundle, backend: Backend) -> list[Sample]:
    """A model that generates is also fed its own greedy answer to each line."""
    if bundle.manifest.speech:
        return [*speech_samples(lines, bundle)]
    manifest, inputs = bundle.manifest, [encode_sample(line, bundle) for line in lines]
    if manifest.task:
        return [(given.ids, given.types) for given in inputs]

    generation, encodes = manifest.generation, manifest.max_source_tokens > 0
    decoding = Decoding(
        max_tokens=min(_NEW_TOKENS, manifest.context_length // 2),
        end_tokens=frozenset(generation.end_tokens),
        forced_first_token=generation.forced_first_token if encodes else None,
    )
    start = [generation.start_token or 0]
    jobs = [
        Job(start, decoding, given.ids) if encodes else Job(given.ids, decoding) for given in inputs
    ]
    engine = Engine(backend)
    for job in jobs:
        engine.add(job)
    answers: dict[Job, list[int]] = {}
    while engine.is_busy:
        answers |= {
            update.job: [] if update.error else update.outputs[0].tokens for update in engine.step()
        }
    return [(job.source, job.prompt + answers[job][:-1]) for job in jobs]


def masked(tokens: Source, mask: int) -> tuple[list[int], list[int]]:
    """The tokens with some masked, about as many as in training, and those places."""
    assert not isinstance(tokens, Audio)
    places = [*range(1, len(tokens) - 1, 7)] or [0]
    return [mask if place in places else token for place, token in enumerate(tokens)], places


def encode_sample(line: str, bundle: Bundle) -> ModelInput:
    manifest = bundle.manifest
    room = min(_INPUT_TOKENS, manifest.max_source_tokens or manifest.context_length // 2)
    try:
        return bundle.tokenizer.encode_texts("A sample", _texts(line, manifest), True, room)
    except InputError as error:
        raise ExportError(f"The tokenizer does not fit the model. {error}") from error


def _texts(line: str, manifest: Manifest) -> list[str]:
    """For the tasks that take pairs, a tab separates the two."""
    task = manifest.task and manifest.task.name
    texts = line.split("\t", 1) if task in ("classify", "answer") else [line]
    return [_QUESTION, line] if task == "answer" and len(texts) == 1 else texts
