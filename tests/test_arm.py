"""A server built for Arm, run under emulation, beside one on this machine."""

import os
from pathlib import Path

import pytest

from support.checkpoints import SMOL, T5_SMALL
from support.servers import Server

pytestmark = pytest.mark.arm

ARM = Path(__file__).parents[1] / "build" / "arm"
CORE = "processor: {}\nCPU implementer: 0x41\nCPU architecture: 8\nCPU part: 0xd0c\n\n"


@pytest.fixture(params=[("neoverse-n1", "neon"), ("cortex-a72", "portable")], ids=str)
def arm_python(tmp_path, request):
    """With the kernels that it should choose. The older core has no dot product.

    ONNX Runtime crashes on this machine's /proc/cpuinfo, so it is shown an Arm's.
    """
    core, kernels = request.param
    (tmp_path / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc" / "cpuinfo").write_text("".join(map(CORE.format, range(os.cpu_count()))))
    python = ARM / "python" / "bin" / "python"
    return ("qemu-aarch64", "-cpu", core, "-L", tmp_path, python), kernels


@pytest.mark.parametrize(
    ("name", "precision", "options"),
    [
        (T5_SMALL, "int8", {"num_beams": 4}),
        (T5_SMALL, "int4", {}),
        (SMOL, "int8", {"temperature": 0.8, "top_p": 0.9, "seed": 1}),
    ],
)
def test_arm_gives_the_same_tokens_and_log_probabilities(
    bundle, arm_python, name, precision, options
):
    def answer(server):
        with server.client() as client:
            prompt = "translate English to German: The house is small."
            return client.generate(prompt, max_tokens=8, logprobs=True, top_logprobs=3, **options)

    python, kernels = arm_python
    folder, env = bundle(name, precision), {"PYTHONPATH": str(ARM / "packages")}
    with (
        Server(folder) as native,
        Server(folder, command=(*python, "-m", "octavo.cli"), env=env) as emulated,
    ):
        assert f"CPU kernels: {kernels}" in emulated.log
        expected = answer(native)
        assert len(expected.logprobs) > 4
        assert answer(emulated) == expected
