"""Checks random-weight models on the GPU, and writes one JSON report."""

import argparse
import json
import multiprocessing
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import torch

from gpu_check import parts
from gpu_check.driving import WatchedGpu, Watching
from octavo.engine.backends.cuda.modes import modes_of
from octavo.engine.backends.errors import DeviceError
from octavo.engine.backends.sessions import ort
from octavo.export.bundle import Customization, write_bundle
from octavo.export.verify.checked_export import export_checked
from octavo.model.checkpoint import Checkpoint
from octavo.model.manifest import read_manifest
from support import checkpoints
from support.emulation import StrictGpu
from support.oracle import Oracle

SECONDS = 450
LARGE = {
    "t5-base": partial(
        checkpoints.t5,
        vocab_size=32128,
        d_model=768,
        d_kv=64,
        d_ff=3072,
        num_heads=12,
        num_layers=12,
    ),
    "llama-1b": partial(
        checkpoints.llama,
        dtype=torch.bfloat16,
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=64,
        tie_word_embeddings=True,
    ),
}


class WatchedStandIn(Watching, StrictGpu):
    has_bf16 = True


def check_model(name, folder, emulated):
    """Leaves what it has found in `folder` after each part, in case the next one kills it."""
    records = {}

    def attempt(part, check, *arguments):
        try:
            records[part] = check(*arguments)
        except Exception:
            records[part] = {"passed": False, "error": traceback.format_exc(-4)}
        print(name, part, json.dumps(records[part]), flush=True)
        (folder / "records.json").write_text(json.dumps(records))

    new_gpu = partial(WatchedStandIn, True) if emulated else partial(WatchedGpu, 0)
    (checkpoints.TINY | LARGE)[name](folder / "checkpoint")
    exact = Oracle(folder / "checkpoint").model.to("cpu" if emulated else "cuda")
    for precision in ["fp16", "bf16"][: 2 if name not in LARGE and new_gpu().has_bf16 else 1]:
        bundle, half = folder / precision, parts.narrowed(exact, precision)
        export = write_bundle if name in LARGE else export_checked
        export(Checkpoint(folder / "checkpoint"), bundle, precision, Customization(name))
        check = parts.check_encoder if name in checkpoints.ENCODERS else parts.check_mode
        modes = modes_of(read_manifest(bundle))
        for mode in modes:
            attempt(f"{precision}: {mode}", check, bundle, new_gpu(), mode, exact, half)
        if name in ("t5", "llama", *LARGE):
            attempt(f"{precision}: serving", parts.check_serving, bundle, new_gpu(), exact, half)
        if name in LARGE:
            working = [mode for mode in modes if "error" not in records[f"{precision}: {mode}"]]
            attempt(
                f"{precision}: speed",
                parts.check_speed,
                bundle,
                new_gpu(),
                next(iter(working), None),
                half,
            )


def main():
    parser = argparse.ArgumentParser(prog="make gpu-check ARGS=", description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["t5", "llama", *LARGE, *checkpoints.OTHER_FAMILIES]
    )
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument(
        "--emulated", action="store_true", help="check this script itself, on the CPU"
    )
    arguments = parser.parse_args()
    report = {
        "onnxruntime": ort.__version__,
        "torch": torch.__version__,
        "models": {},
        "failed": [],
    }
    # Forking spares each model the imports. CUDA must not be started before it, so ask a child.
    context = multiprocessing.get_context("fork")
    with context.Pool(1) as pool:
        report["gpu"] = "emulated" if arguments.emulated else pool.apply(gpu_name)

    deadline = time.monotonic() + SECONDS
    for name in arguments.names:
        # A CUDA error poisons its process, so each model has its own.
        with tempfile.TemporaryDirectory() as folder:
            child = context.Process(
                target=check_model, args=(name, Path(folder), arguments.emulated)
            )
            child.start()
            child.join(max(0, deadline - time.monotonic()))
            child.kill()
            child.join()
            found = Path(folder) / "records.json"
            records = json.loads(found.read_text()) if found.exists() else {}
        report["models"][name] = records
        report["failed"] += [
            f"{name} {part}" for part, record in records.items() if not record["passed"]
        ]
        report["failed"] += [name] if child.exitcode else []
        arguments.output.write_text(json.dumps(report, indent=1))
    print(f"{report['gpu']}: failed: {report['failed'] or 'nothing'}. See {arguments.output}.")
    return bool(report["failed"])


def gpu_name():
    return WatchedGpu(0).name


if __name__ == "__main__":
    try:
        sys.exit(main())
    except DeviceError as error:
        sys.exit(str(error))
