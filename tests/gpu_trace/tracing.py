"""Makes the traced bundles, and has them observed as a GPU of a chosen compute capability."""

import json
import os
import subprocess
from functools import cache

from octavo.export.bundle import write_bundle
from octavo.export.plan import Customization
from octavo.model.checkpoint import Checkpoint
from support import hollow_cuda, kept
from support.programs import ROOT
from support.store import content_digest

VENV = ROOT / ".venv-gpu"
CAPABILITIES = (75, 80, 86, 89, 90, 120)
# The layers, heads and vocabulary decide the launches, and the widths do not.
_THIN = {
    "t5-base": {"d_model": 64, "d_ff": 64},
    "llama-1b": {"hidden_size": 64, "intermediate_size": 64},
}
_CONTEXT = {"llama-1b": {"max_position_embeddings": 131_072}}
MODELS = tuple(_THIN)


def precisions_on(capability):
    return ("fp16", "bf16", "int4") if capability >= 80 else ("fp16", "int4")


@cache
def stand_in_environment():
    (provider,) = VENV.glob("lib/*/site-packages/onnxruntime/capi/*providers_cuda.so")
    recipe = content_digest(hollow_cuda.SOURCE, hollow_cuda.SOURCE.with_suffix(".py"))
    key = recipe, provider.stat().st_mtime
    folder = kept.STORE.get("hollow-cuda", key, lambda path: hollow_cuda.build(provider, path))
    return {"LD_LIBRARY_PATH": str(folder)}


def bundle(model, precision, full_size=False):
    def make_checkpoint(folder):
        from gpu_check.models import LARGE  # it imports PyTorch, which takes seconds

        LARGE[model](folder, **_CONTEXT.get(model, {}), **({} if full_size else _THIN[model]))

    name, tests = f"traced-{model}-{'full' if full_size else 'thin'}", ROOT / "tests"
    recipes = "gpu_trace/tracing.py", "gpu_check/models.py", "support/checkpoints.py"
    key = content_digest(*(tests / path for path in recipes)), kept.versions()
    source = kept.STORE.get(name, key, make_checkpoint)

    def make_bundle(folder):
        write_bundle(
            Checkpoint(source), folder / "bundle", precision, Customization(model), device="cuda"
        )

    key = key, kept.source_digest("export")
    return kept.STORE.get(f"{name}-{precision}", key, make_bundle) / "bundle"


def speech_bundle(precision):
    return kept.bundle("whisper", precision, "cuda")


def observe(what, folders, capability=80):
    """`what` is a function of observing.py. Returns its result for each folder."""
    env = stand_in_environment() | {"PYTHONPATH": str(ROOT / "tests"), "HOLLOW_SM": str(capability)}
    command = [VENV / "bin" / "python", "-m", "gpu_trace.observing", what, *folders]
    return json.loads(subprocess.check_output(command, env=os.environ | env))
