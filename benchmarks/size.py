"""`make bench-size`: a large model's export, its start, and its distance from fp32."""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.contenders import Peer
from benchmarks.processes import OCTAVO, Server
from benchmarks.workloads import LARGE_SMOL, LLAMA_CPP_TYPES, Workload
from octavo.engine.backends.cores import usable_cores
from octavo.engine.backends.devices import Cpu
from octavo.engine.backends.probe import Rows, log_softmax, outputs_of
from octavo.export.store import BundleStore
from octavo.export.verify.distances import measure_distance
from octavo.export.verify.samples import open_for_samples
from octavo.model.bundle import Bundle
from octavo.model.checkpoint import weight_files
from octavo.model.hub import locate

_LINES, _STARTS = 200, 3
_BUILD = Path(__file__).parents[1] / "build" / "size"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.size", description=__doc__)
    parser.add_argument("--source", required=True, type=Path, help="English, a sentence a line")
    parser.add_argument("--model", default=LARGE_SMOL, help="the Hub id of a decoder-only model")
    arguments = parser.parse_args()
    if not arguments.source.is_file():
        parser.error("give a file: SOURCE=english.txt")
    lines = [*filter(str.strip, arguments.source.read_text("utf-8-sig").splitlines())][:_LINES]
    checkpoint = locate(arguments.model)
    stored = sum(path.stat().st_size for path in weight_files(checkpoint))
    print(f"{arguments.model} is {stored / 1e9:.2f} GB")
    for precision in LLAMA_CPP_TYPES:
        measure_export(checkpoint, precision)
    with tempfile.TemporaryDirectory(dir=_BUILD) as scratch:
        measure_distances(arguments.model, lines, Path(scratch))


def measure_export(checkpoint: Path, precision: str) -> None:
    shutil.rmtree(folder := _BUILD / precision, ignore_errors=True)
    flags = ["-o", str(folder), "--device", "cpu", "--precision", precision]
    started, peak = time.perf_counter(), 0
    with subprocess.Popen([*OCTAVO, "export", str(checkpoint), *flags]) as export:
        while export.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, _unreclaimable_bytes(psutil.Process(export.pid)))
            time.sleep(0.02)
    if export.returncode:
        raise SystemExit(f"The export at {precision} failed")
    seconds, starts = time.perf_counter() - started, []
    for _ in range(_STARTS):
        started = time.perf_counter()
        with Server(str(folder)):
            starts.append(time.perf_counter() - started)
    print(
        f"{precision}: exported in {seconds:.0f} s with at most {peak / 1e9:.2f} GB that cannot be "
        f"reclaimed, and ready in {median(starts):.1f} s",
        flush=True,
    )


def _unreclaimable_bytes(process: psutil.Process) -> int:
    """What is resident, and is not a file's."""
    memory = [each.memory_info() for each in (process, *process.children(recursive=True))]
    return sum(each.rss - each.shared for each in memory)


def measure_distances(model: str, lines: list[str], scratch: Path) -> None:
    exact = Bundle(BundleStore().bundle_of(model, "cpu", "fp32"))
    texts = [exact.tokenizer.encode_texts("A line", [line], True, 512).ids for line in lines]
    for number, rows in enumerate(_logprobs(exact, texts)):
        np.save(scratch / f"{number}.npy", rows)

    def show(name: str, size: int, found: Iterator[Rows]) -> None:
        pairs = ((np.load(scratch / f"{number}.npy"), rows) for number, rows in enumerate(found))
        distance = measure_distance(exact.manifest, pairs)
        print(f"{name}: {size / 1e9:.2f} GB, {distance.description}", flush=True)

    print(f"On {len(texts)} lines, with {sum(map(len, texts))} tokens:")
    workload = Workload("chat", model, [max(texts, key=len)], 0, {})
    for precision, kinds in LLAMA_CPP_TYPES.items():
        bundle = Bundle(_BUILD / precision)
        show(precision, sum(bundle.manifest.file_sizes.values()), _logprobs(bundle, texts))
        for kind in kinds:
            settings = {"type": kind, "flash_attention": False, "threads": usable_cores()}
            with Peer("llama_cpp", replace(workload, precision=precision), settings) as peer:
                size = (peer.folder / f"{kind}.gguf").stat().st_size
                show(f"llama.cpp {kind}", size, _peer_logprobs(peer, texts, scratch / "peer.npy"))


def _logprobs(bundle: Bundle, texts: list[list[int]]) -> Iterator[Rows]:
    with closing(open_for_samples(bundle, Cpu())) as backend:
        for tokens in texts:
            yield outputs_of(backend, bundle.manifest, [], tokens)


def _peer_logprobs(peer: Peer, texts: list[list[int]], path: Path) -> Iterator[Rows]:
    for tokens in texts:
        peer.ask(tokens, str(path))
        yield log_softmax(np.load(path))


if __name__ == "__main__":
    main()
