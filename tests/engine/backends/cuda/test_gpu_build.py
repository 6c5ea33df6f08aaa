"""onnxruntime-gpu, in its own environment: with no CUDA, and with a hollow one."""

import json
import shutil

import pytest

from gpu_trace.tracing import VENV, stand_in_environment
from support.checkpoints import edit_json
from support.servers import FREE_PORTS, Server, assert_fails, octavo, wait_until
from support.tiers import slow

COMMAND = [VENV / "bin" / "octavo"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def hollow():
    return stand_in_environment()


def test_without_cuda_it_serves_on_the_cpu_and_says_why(checkpoint, tmp_path):
    env = NO_GPU | {"OCTAVO_CACHE_DIR": str(tmp_path)}
    with Server(checkpoint("t5"), command=COMMAND, env=env) as server, server.client() as own:
        assert "Device: cpu. CUDA cannot be used. " in server.log
        assert len(own.generate("ok", max_tokens=4, ignore_eos=True).token_ids) == 4


@pytest.mark.parametrize(("precision", "device"), [("fp32", "cuda"), ("fp16", "auto")])
def test_without_cuda_it_never_falls_back(bundle, precision, device):
    process = octavo(
        "serve",
        bundle("t5", precision),
        "--device",
        device,
        *FREE_PORTS,
        command=COMMAND,
        env=NO_GPU,
    )
    assert_fails(process, "CUDA cannot be used", "NVIDIA driver")


@pytest.mark.parametrize(
    ("precision", "device", "env", "phrase"),
    [
        ("fp16", "cuda:0,cuda:1", {}, "There is no cuda:1"),
        ("fp16", "cuda", {"HOLLOW_CUDA": "12040"}, "580 or later"),
        ("fp16", "cuda", {"HOLLOW_SM": "70"}, "does not support the Hollow GPU"),
        ("fp16", "cuda", {"HOLLOW_SM": "100"}, "no kernels for the Hollow GPU"),
        ("bf16", "cuda", {"HOLLOW_SM": "75"}, "has no bf16"),
        ("fp16", "cuda", {}, "does not run on this GPU"),  # it computes nothing
    ],
)
def test_a_gpu_that_will_not_do_is_named(bundle, hollow, precision, device, env, phrase):
    flags = ["--device", device, *FREE_PORTS]
    assert_fails(
        octavo("serve", bundle("t5", precision), *flags, command=COMMAND, env=hollow | env), phrase
    )


def test_the_cpu_build_advises_the_other_only_where_there_is_a_gpu(hollow):
    advice = "Uninstall onnxruntime"
    assert advice in octavo("doctor", env=hollow).stdout
    assert advice not in octavo("doctor", env=NO_GPU).stdout


def test_doctor_reports_the_gpu_or_its_absence(hollow):
    assert (
        "Hollow GPU, fp16 and bf16, 16.0 of 16.0"
        in octavo("doctor", command=COMMAND, env=hollow).stdout
    )
    assert "FAULT. CUDA cannot be used" in octavo("doctor", command=COMMAND, env=NO_GPU).stdout


@pytest.mark.parametrize(("device", "gpus"), [("auto", 1), slow("cuda:0,cuda:1", 2)])
def test_the_server_sizes_its_cache_from_free_memory_and_reports_it(
    bundle, hollow, tmp_path, device, gpus
):
    folder = shutil.copytree(bundle("llama", "fp16"), tmp_path / "copy")
    probe = json.loads((folder / "octavo.json").read_text())["probe"]
    edit_json(
        folder / "octavo.json", probe=probe | {"tolerance": 1e9}
    )  # a hollow GPU fails any real one
    env = hollow | {"HOLLOW_GPUS": "2"}
    with (
        Server(folder, "--device", device, command=COMMAND, env=env) as server,
        server.client() as client,
    ):
        assert (server.metric("gpu_fused_graphs"), server.metric("gpu_graph_replay")) == (1, 1)
        cache, used = (
            server.metric("kv_cache_capacity_bytes"),
            server.metric("gpu_memory_used_bytes"),
        )
        assert (
            0.7 * gpus * 2**34
            < cache
            < used
            < server.metric("gpu_memory_capacity_bytes")
            == gpus * 2**34
        )
        assert len(client.generate("ok", max_tokens=4, ignore_eos=True).token_ids) == 4
        wait_until(lambda: server.metric("gpu_busy_seconds_total") > 0)
