"""A server built for Arm, run under emulation, beside one on this machine."""

import os
from pathlib import Path

import pytest

from support.checkpoints import SMOL, T5_SMALL
from support.servers import Server

pytestmark = pytest.mark.arm

ARM = Path(__file__).parents[1] / "build" / "arm"
CORE = "processor: {}\nCPU implementer: 0x41\nCPU architecture: 8\nCPU part: 0xd0c\n\n"


@pytest.fixture
def arm_python(tmp_path):
    """ONNX Runtime crashes on this machine's /proc/cpuinfo, so it is shown a Neoverse N1's."""
    (tmp_path / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc" / "cpuinfo").write_text("".join(map(CORE.format, range(os.cpu_count()))))
    return "qemu-aarch64", "-cpu", "neoverse-n1", "-L", tmp_path, ARM / "python" / "bin" / "python"


@pytest.mark.parametrize(
    ("name", "options"),
    [(T5_SMALL, {"num_beams": 4}), (SMOL, {"temperature": 0.8, "top_p": 0.9, "seed": 1})],
)
def test_arm_gives_the_same_tokens_and_log_probabilities(bundle, arm_python, name, options):
    def answer(server):
        with server.client() as client:
            prompt = "translate English to German: The house is small."
            return client.generate(prompt, max_tokens=8, logprobs=True, top_logprobs=3, **options)

    folder, env = bundle(name, "int8"), {"PYTHONPATH": str(ARM / "packages")}
    with (
        Server(folder) as native,
        Server(folder, command=(*arm_python, "-m", "octavo.cli"), env=env) as emulated,
    ):
        assert "CPU kernels: portable" in emulated.log
        expected = answer(native)
        assert len(expected.logprobs) > 4
        assert answer(emulated) == expected
