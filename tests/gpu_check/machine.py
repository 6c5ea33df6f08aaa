"""What the check runs on, and each part's share of it."""

import multiprocessing
import os
import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch
import transformers

from gpu_check.driving import WatchedGpu
from gpu_check.emulated import WatchedStandIn
from gpu_check.report import why_unpassed
from gpu_check.runner import Part, run_parts
from octavo.engine.backends.sessions import ort, start_threads

CORES = len(os.sched_getaffinity(0))
_MODELS = [
    *("T5Model", "MT5Model", "BartModel", "MBartModel", "MarianModel", "GPT2Model", "LlamaModel"),
    *("MistralModel", "Qwen2Model", "Qwen3Model", "BertModel", "DistilBertModel", "RobertaModel"),
    *("XLMRobertaModel", "AutoConfig", "AutoTokenizer"),
]


@dataclass(frozen=True)
class Setup:
    folder: Path  # for checkpoints and bundles, which parts share
    emulated: bool = False
    tiny: bool = False
    precision: str = "fp16"
    t5_small: Path | None = None

    def new_gpu(self):
        return WatchedStandIn(True) if self.emulated else WatchedGpu(0)

    @property
    def torch_device(self):
        return "cuda" if not self.emulated and torch.cuda.is_available() else "cpu"


def import_models():
    """transformers imports each on first use. Here that is done once, and not in every part."""
    for name in _MODELS:
        getattr(transformers, name)


def within_share(setup, threads, torch_gib, work, results):
    """Runs a part beside others. Its caches have fixed sizes, so only torch needs a cap."""
    torch.set_num_threads(min(threads, CORES))
    start_threads(min(threads, CORES))
    if torch_gib and setup.torch_device == "cuda":
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, torch_gib * 2**30 / total))
    work(results)


def examine(setup):
    """How to start parts, and a description of the machine, with `error` if it will not do.

    A fork spares each part the imports, but cannot use CUDA if one of them has started it.
    """
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        part = Part(f"machine:{method}", partial(_describe_gpu, setup), 90)
        (entry,) = run_parts([part], setup.folder, context, lambda _: None).values()
        if entry["status"] == "passed":
            found = entry["results"]["gpu"]
            del found["passed"]
            return context, found | _describe_host() | {"start_method": method}
    failure = {"error": f"No GPU: {why_unpassed(entry)}", "output": entry["output"]}
    return None, _describe_host() | failure


def _describe_gpu(setup, results):
    gpu = setup.new_gpu()
    if setup.torch_device == "cuda":
        torch.cuda.init()
    free, total = gpu.memory()
    record = {"gpu": gpu.name, "driver": None, "references_on": setup.torch_device}
    record |= {"free_gib": 80 if setup.emulated else free / 2**30, "total_gib": total / 2**30}
    with suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", "--id=0"]
        record["driver"] = subprocess.check_output(query, text=True, timeout=10).strip()
    results.save("gpu", record | {"passed": True})


def _describe_host():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"python": platform.python_version()}
    versions |= {each.__name__: str(each.__version__) for each in (ort, torch, transformers)}
    for name in ("octavo", "cuda-bindings", "nvidia-cublas", "grpcio", "numpy"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return {"cpu": named[1] if named else platform.machine(), "cores": CORES, "versions": versions}
