"""Checks Octavo on this machine's GPU, a part at a time, and writes a JSON report as it goes."""

import argparse
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from gpu_check.report import table, write_json

_PACKAGES = ("onnxruntime", "psutil", "pydantic", "torch", "transformers")
_ENVIRONMENT = {
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or an import that looks for a GPU spoils every fork
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def make_parser():
    parser = argparse.ArgumentParser(prog="python -m gpu_check", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="PART", help="a name or its start (default: all but profile)")
    add("--output", type=Path, default=Path("gpu-check.json"), metavar="FILE")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="parts at once")
    add("--t5-small", type=Path, metavar="FOLDER", help="the checkpoint of google-t5/t5-small")
    add(
        "--precision",
        choices=["fp16", "bf16", "int4"],
        default="fp16",
        help="for speed and profile",
    )
    add("--list", action="store_true", help="name the parts that would run, with their limits")
    add("--tiny", action="store_true", help="small models for the large ones, and short runs")
    add("--emulated", action="store_true", help="check the check itself on the CPU; implies --tiny")
    return parser


def main():
    started, parser = time.monotonic(), make_parser()
    arguments = parser.parse_args()
    if absent := [name for name in _PACKAGES if not find_spec(name)]:
        return (
            f"{sys.executable} has no {', '.join(absent)}. The check needs them: see docs/gpu.md."
        )
    os.environ.update(_ENVIRONMENT)
    # These import torch, which reads the environment.
    from gpu_check import catalog, machine
    from gpu_check.runner import run_parts

    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        setup = machine.Setup(
            folder=Path(scratch),
            emulated=arguments.emulated,
            tiny=arguments.tiny or arguments.emulated,
            precision=arguments.precision,
            t5_small=arguments.t5_small,
        )
        try:
            parts = catalog.choose(catalog.all_parts(setup), arguments.names)
        except LookupError as error:
            parser.error(str(error))
        if arguments.list:
            for part in parts:
                print(f"{part.name:26}{part.seconds:5} s{'  alone' * part.alone}")
            return 0

        machine.import_models()
        context, description = machine.examine(setup)
        report = {"machine": description, "start_seconds": time.monotonic() - started}
        report |= {"emulated": setup.emulated, "tiny": setup.tiny, "precision": setup.precision}
        if fault := description.get("error"):
            write_json(arguments.output, report | {"passed": False})
            return fault

        def save(entries):
            for name, entry in entries.items():
                if "seconds" in entry and entry != report.get("parts", {}).get(name):
                    print(f"{time.monotonic() - started:5.0f} s  {name} {entry['status']}")
            sys.stdout.flush()
            statuses = {entry["status"] for entry in entries.values()}
            report["passed"] = statuses - {"skipped"} == {"passed"}
            report.update(seconds=time.monotonic() - started, parts=entries)
            write_json(arguments.output, report)

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            run_parts(parts, setup.folder, context, save, arguments.jobs, description["free_gib"])
        print(f"\n{table(report)}. See {arguments.output}.", flush=True)
    return int(not report["passed"])


if __name__ == "__main__":
    sys.exit(main())
