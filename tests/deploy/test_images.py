"""Builds the Dockerfile with buildah and runs it in a chroot, so that no engine is needed."""

import json
import os
import shutil
import ssl
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from octavo.model.manifest import read_manifest
from support.checkpoints import T5_SMALL
from support.programs import PROMPT, ROOT, TRANSLATION, attempt, output_of, running
from support.servers import OCTAVO, Server, wait_until
from support.speech import LINES, WHISPER_TINY, encoded, spoken

pytestmark = pytest.mark.needs_root
LOOPBACK = "--env", "OCTAVO_HOST=127.0.0.1"


class Buildah:
    def __init__(self, folder):
        self.command = [
            "buildah",
            "--storage-driver=vfs",
            f"--root={folder}/images",
            f"--runroot={folder}/run",
        ]
        # It stands in for the official Python image, which is on a registry.
        base, packages = folder / "base.tar", "--include=python3,python3-venv,ca-certificates"
        trimming = (
            f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")
        )
        output_of("mmdebstrap", "--variant=apt", packages, *trimming, "bookworm", base)
        container = self("from", "scratch")
        self("add", container, base, "/")
        self("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        self("commit", "--rm", "--format=docker", container, "base")

    def __call__(self, *arguments):
        return output_of(*self.command, *arguments).strip()

    def build(self, target, *flags):
        roots = ssl.get_default_verify_paths().cafile
        how = "--isolation=chroot --pull-never --format=docker --build-arg=BASE=localhost/base"
        self(
            "bud",
            *how.split(),
            f"--secret=id=ca,src={roots}",
            f"--target={target}",
            f"--tag={target}",
            *flags,
            ROOT,
        )
        return Image(self, target)


class Image:
    def __init__(self, buildah, name):
        self._buildah, self._container = buildah, buildah("from", "--pull-never", name)
        self.config = json.loads(buildah("inspect", "--type=image", name))["Docker"]["config"]
        self.root = Path(buildah("mount", self._container))

    def run(self, *flags):
        return [*self._buildah.command, "run", "--isolation=chroot", *flags, self._container, "--"]

    @contextmanager
    def serving(self, *flags):
        """Gives the server, and its own process inside buildah's."""
        assert self.config["Cmd"] == ["serve"]
        with Server(command=[*self.run(*LOOPBACK, *flags), *self.config["Entrypoint"]]) as server:
            inside = psutil.Process(server.process.pid).children(recursive=True)
            (process,) = (process for process in inside if process.name() == "octavo")
            try:
                yield server, process
            finally:
                if process.is_running():
                    process.kill()


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    buildah = Buildah(tmp_path_factory.mktemp("buildah"))
    yield buildah
    buildah("rm", "--all")
    buildah("rmi", "--all", "--force")


@pytest.fixture(scope="module")
def baked(buildah, bundle):
    """The CPU image, under one more layer."""
    return buildah.build("baked", f"--build-context=bundle={bundle(T5_SMALL, 'auto')}")


def test_the_cpu_image_is_small_and_has_no_compiler_or_pytorch(baked):
    size = int(output_of("du", "-sb", "--exclude=bundle", baked.root).split()[0])
    print(f"The CPU image has {size / 1e6:.0f} MB")
    assert size < 500e6
    assert not [*baked.root.glob("usr/bin/*g++*"), *baked.root.glob("usr/bin/gcc*")]
    assert not list(baked.root.glob("opt/octavo/lib/*/site-packages/torch"))
    assert "FAULT" not in output_of(*baked.run(), "octavo", "doctor")


def test_it_exports_onto_its_volume_translates_and_drains_without_root(baked, checkpoint, tmp_path):
    output_of("cp", "-rL", "--no-preserve=mode", checkpoint(T5_SMALL), tmp_path / "t5")
    flags = f"--volume={tmp_path}/t5:/t5:ro", "--env=OCTAVO_MODELS=/t5"
    with baked.serving(*flags) as (server, process), server.client() as client:
        assert process.uids().effective == 10001
        assert output_of(*baked.run(), "find", "/models/bundles", "-name", "octavo.json")
        assert not list(baked.root.glob("models/bundles"))
        assert client.generate(PROMPT).text == TRANSLATION
        port = f"--env=OCTAVO_HTTP_PORT={server.http.split(':')[-1]}"
        health_check = *baked.run(port), *baked.config["Healthcheck"]["Test"][1:]
        output_of(*health_check)

        stream = client.stream(PROMPT, max_tokens=500, ignore_eos=True)
        tokens = next(stream).token_ids
        process.terminate()
        wait_until(lambda: server.get("/ready")[0] == 503)
        assert len(tokens + [token for chunk in stream for token in chunk.token_ids]) == 500
        assert server.process.wait(60) == 0
        assert attempt(*health_check).returncode


def test_it_serves_a_mounted_config_file_and_replaces_a_model_under_a_stream(
    baked, bundle, tmp_path
):
    def name(model):
        (tmp_path / "next.yml").write_text(f"models: {{translate: {model}}}")
        (tmp_path / "next.yml").replace(tmp_path / "octavo.yml")

    output_of("cp", "-rL", "--no-preserve=mode", bundle("t5"), tmp_path / "v2")
    tmp_path.chmod(0o755)
    name("/bundle")
    old, new = (read_manifest(each).digest for each in (baked.root / "bundle", tmp_path / "v2"))
    flags = f"--volume={tmp_path}:/config:ro", "--env=OCTAVO_CONFIG=/config/octavo.yml"
    check = *baked.config["Entrypoint"], "serve", "--check"
    assert "Keep them in one place" in attempt(*baked.run(*flags), *check).stderr
    with baked.serving(*flags, "--env=OCTAVO_MODELS=") as (server, _), server.client() as client:
        assert client.generate(PROMPT).digest == old
        stream = client.stream(PROMPT, max_tokens=500, ignore_eos=True)
        tokens = next(stream).token_ids
        name("./v2")
        wait_until(lambda: client.generate("Hello", max_tokens=2).digest == new)
        assert len(tokens + [token for chunk in stream for token in chunk.token_ids]) == 500
        name("/bundle")
        wait_until(lambda: client.generate("Hello", max_tokens=2).digest == old)
        assert client.generate(PROMPT).text == TRANSLATION


def in_its_own_namespaces(image, *variables):
    """Gives the image's entry point as process 1, where there is only a loopback."""
    chroot = ["chroot", "--userspec=10001:10001", image.root, "env", *image.config["Env"]]
    inside = [*chroot, "OCTAVO_HOST=127.0.0.1", *variables, *image.config["Entrypoint"]]
    mounts = f"mount --rbind /dev {image.root}/dev && mount -t proc proc {image.root}/proc"
    setup = f'ip link set lo up && {mounts} && exec "$@"'
    alone = "unshare", "--net", "--pid", "--mount", "--kill-child", "sh", "-c", setup, "sh"
    return [*map(str, (*alone, *inside))]


def test_the_health_check_finds_a_port_in_the_file_that_a_flag_names(baked):
    (baked.root / "octavo.yml").write_text("{http_port: 8123, models: {translate: /bundle}}")
    command = in_its_own_namespaces(baked, "OCTAVO_MODELS=")
    with running(*command, "serve", "--config", "/octavo.yml") as outer:
        (process,) = wait_until(psutil.Process(outer.pid).children)
        wait_until(lambda: process.name() == "octavo")
        beside = "nsenter", "--net", "--pid", "--mount", "--root", f"--target={process.pid}"
        check = "env", *baked.config["Env"], *baked.config["Healthcheck"]["Test"][1:]
        wait_until(lambda: attempt(*beside, *check).returncode == 0)
        assert (baked.root / "tmp/octavo-http-port").read_text() == "8123"


def test_a_baked_bundle_serves_with_no_network_and_stops_as_process_1(baked):
    with Server(command=in_its_own_namespaces(baked)) as server:
        (process,) = psutil.Process(server.process.pid).children()
        assert Path(f"/proc/{process.pid}/status").read_text().count(f"NSpid:\t{process.pid}\t1\n")
        beside = "nsenter", "--net", f"--target={process.pid}", OCTAVO
        assert (
            output_of(*beside, "generate", "--server", server.address, PROMPT) == f"{TRANSLATION}\n"
        )
        process.terminate()
        assert server.process.wait(60) == 0


def test_the_gpu_image_refuses_to_start_without_a_gpu(buildah):
    gpu = buildah.build("gpu")
    flags = (
        *LOOPBACK,
        "--env=CUDA_VISIBLE_DEVICES=",
        "--env=OCTAVO_GRPC_PORT=0",
        "--env=OCTAVO_HTTP_PORT=0",
    )
    process = attempt(*gpu.run(*flags), *gpu.config["Entrypoint"], *gpu.config["Cmd"])
    print(process.stderr)
    assert process.returncode == 1
    assert "CUDA cannot be used" in process.stderr and "NVIDIA driver" in process.stderr


def test_the_speech_image_writes_a_recording_down(buildah, bundle, tmp_path):
    image = buildah.build("speech")
    print(f"The speech image has {int(output_of('du', '-sb', image.root).split()[0]) / 1e6:.0f} MB")
    folder = shutil.copytree(bundle(WHISPER_TINY, "auto"), tmp_path / "bundle")
    output_of("chown", "-R", "10001", folder)
    serving = image.serving(f"--volume={folder}:/bundle", "--env=OCTAVO_MODELS=/bundle")
    with serving as (server, _), server.client() as client:
        assert client.transcribe(encoded(spoken(LINES[1]), "mp3")).text == LINES[1]


def test_the_torch_image_trains_a_model_and_serves_it(buildah, tmp_path):
    """PyPI's PyTorch has several GB of CUDA, so the build gets any wheels that pip has here."""
    folders = [each for each in os.environ.get("PIP_FIND_LINKS", "").split() if Path(each).is_dir()]
    mounts = {Path(folder).resolve(): f"/wheels-{n}" for n, folder in enumerate(folders)}
    (tmp_path / "pip.conf").write_text(f"[global]\nfind-links = {' '.join(mounts.values())}\n")
    volumes = (f"--volume={outside}:{inside}:ro" for outside, inside in mounts.items())
    image = buildah.build("torch", f"--secret=id=pip,src={tmp_path}/pip.conf", *volumes)
    size = int(output_of("du", "-sb", image.root).split()[0])
    version = output_of(*image.run(), "python", "-c", "import torch; print(torch.__version__)")
    print(f"The torch image has {size / 1e6:.0f} MB, with PyTorch {version}")
    assert not [*image.root.glob("usr/bin/*g++*"), *image.root.glob("usr/bin/gcc*")]

    (work := tmp_path / "work").mkdir()
    os.chown(work, 10001, 10001)
    (work / "pairs.tsv").write_text("".join(f"room {n}\tZimmer {n}\n" for n in range(200)))
    volume = f"--volume={work}:/work"
    train = """train /work/pairs.tsv -o /work/run --languages en:de --layers 1 --width 32 --heads 2
        --feed-forward 64 --vocabulary 300 --batch-tokens 128 --warmup-steps 10 --dropout 0
        --learning-rate 0.01 --epochs 10 --device cpu"""
    output_of(*image.run(volume), *image.config["Entrypoint"], *train.split())
    assert (work / "run").stat().st_uid == 10001
    serving = image.serving(volume, "--env=OCTAVO_MODELS=/work/run")
    with serving as (server, _), server.client() as client:
        assert client.generate("room 7").text.startswith("Zimmer")
