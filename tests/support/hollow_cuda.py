"""Builds hollow_cuda.c under the names of the libraries that onnxruntime-gpu links to."""

import re
import subprocess
from pathlib import Path

NAMES = [
    "libcuda.so.1",
    "libcudart.so.13",
    "libcublas.so.13",
    "libcublasLt.so.13",
    "libcurand.so.10",
]
SOURCE = Path(__file__).with_suffix(".c")


def build(provider, folder):
    """Returns the environment in which a process loads them."""
    listing = subprocess.check_output(["nm", "-D", "--undefined-only", provider], text=True)
    wanted = set(re.findall(r"\b(_*cu\w+)", listing)) | {"cuEventRecord", "cuGraphDestroy"}
    rest = "".join(f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in wanted)
    library = folder / NAMES[0]
    command = ["cc", "-shared", "-fPIC", "-o", library, SOURCE, "-xc", "-"]
    subprocess.run(command, input=rest, text=True, check=True)
    for name in NAMES[1:]:
        (folder / name).symlink_to(library.name)
    return {"LD_LIBRARY_PATH": str(folder)}
