"""The checkpoints and bundles under build/fixtures, and what each depends on.

They are shared, so a test copies one before it changes it.
"""

import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

from octavo.export.plan import Customization
from octavo.export.verify.checked_export import export_checked
from octavo.model.checkpoint import Checkpoint
from octavo.model.hub import locate
from support.programs import ROOT
from support.store import Store, content_digest

# The source that export and training run. test_store.py checks that export's is all here.
SOURCES = {
    "export": ["engine", "export", "model"],
    "training": ["cli/train.py", "model"],
}
LIBRARIES = [
    *("matplotlib", "ml_dtypes", "numpy", "onnx", "onnx-ir", "onnxruntime", "protobuf"),
    *("pydantic", "safetensors", "sentence-transformers", "sentencepiece", "tokenizers"),
    *("torch", "transformers"),
]
HERE = Path(__file__)
STORE = Store(ROOT / "build" / "fixtures")


@cache
def versions():
    return sys.version, [version(name) for name in LIBRARIES]


@cache
def source_digest(work):
    return content_digest(*(ROOT / path for path in SOURCES[work]))


@cache
def checkpoint(name):
    """The folder of a tiny checkpoint, by name, or of a real one, by its Hub id."""
    if "/" in name:
        return locate(name)

    def make(folder):
        from support import checkpoints  # it imports PyTorch, which takes seconds

        checkpoints.TINY[name](folder)

    recipe = content_digest(HERE.with_name("checkpoints.py"), HERE.with_name("tokenizers.py"))
    return STORE.get(f"checkpoint-{name}", (recipe, versions()), make)


def bundle(name, precision="fp32", device="cpu"):
    """`device` matters only at int4, which both kinds have."""
    return _bundle(name, precision, device if precision == "int4" else "cpu")


@cache
def _bundle(name, precision, device):
    source = Checkpoint(checkpoint(name))
    return STORE.get(
        f"bundle-{name}-{precision}{'-cuda' * (device == 'cuda')}",
        (content_digest(HERE), source.digest(), source_digest("export"), versions()),
        lambda folder: export_checked(source, folder, precision, Customization(name), device),
    )
