"""The offline kit, made of tiny wheels and installed from a host that is a virtual environment."""

import ensurepip
import importlib
import platform
import random
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from support.programs import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "scripts")
    archive, assemble, errors, parts, wheels = (
        importlib.import_module(f"gpu_kit.{name}")
        for name in ("archive", "assemble", "errors", "parts", "wheels")
    )

PYTHON = "{}.{}".format(*sys.version_info)
TARGET = f"Python {PYTHON} on {platform.system()} {platform.machine()}"
SITE_PACKAGES = Path("lib", f"python{PYTHON}", "site-packages")
NOISE = random.Random(0).randbytes(2500)


def make_wheel(folder, name, version, requires=None):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:

        def write(member, text):
            wheel.writestr(zipfile.ZipInfo(member), text, zipfile.ZIP_DEFLATED)  # with no date

        write(f"{name.removesuffix('_gpu')}/__init__.py", f"VERSION = {version}")
        write(f"{info}/METADATA", metadata + f"Requires-Dist: {requires}\n" * bool(requires))
        write(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        write(f"{info}/RECORD", "")
    return path


def make_kit(folder, version=1, target=TARGET):
    work = folder / f"work-{version}"
    (work / "gpu_check").mkdir(parents=True)
    (work / "gpu_check" / "__main__.py").write_text("import sys; print(*sys.argv[1:], sep='|')")
    installer, octavo = work / "install.pyz", make_wheel(work, "octavo", version)
    requirements = ["absent", "recent>=1", "old>=2", "onnxruntime-gpu"]
    assemble.write_installer(installer, target, octavo, requirements, [work / "gpu_check"])

    software = [make_wheel(work, n, 2) for n in ("absent", "recent", "old", "onnxruntime_gpu")]
    software += Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")
    (work / "weights").write_bytes(NOISE)
    files = [installer]
    for group, contents in [("software", software), ("t5-small", [work / "weights"])]:
        archive.pack(contents, work / "archive")
        files += parts.split(
            work / "archive", work, group, (work / "archive").stat().st_size // 2 + 1
        )
    assemble.write_kit(folder / "kit", files)
    return folder / "kit"


@pytest.fixture
def kit(tmp_path):
    return make_kit(tmp_path)


@pytest.fixture
def host(tmp_path):
    folder = tmp_path / "host"
    venv.create(folder, symlinks=True)
    for package in [("recent", 1), ("old", 1), ("onnxruntime", 1), ("transformers", 1, "old<2")]:
        shutil.unpack_archive(make_wheel(tmp_path, *package), folder / SITE_PACKAGES, "zip")
    (folder / SITE_PACKAGES / "nvidia" / "cu13").mkdir(parents=True)
    return folder


def run(*command):
    return subprocess.run(command, capture_output=True, text=True)


def install(host, kit, folder):
    return run(host / "bin" / "python", kit / "install.pyz", folder)


def evaluate(folder, expression):
    imports = "import absent, importlib.metadata as metadata, octavo, old, onnxruntime, recent"
    done = run(folder / "bin" / "python", "-I", "-c", f"{imports}; print({expression})")
    assert not done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("size, count", [(1, 1), (1000, 1), (1001, 2), (2500, 3)])
def test_parts_are_as_few_as_their_size_allows_and_join_again(tmp_path, size, count):
    (tmp_path / "whole").write_bytes(NOISE[:size])
    made = parts.split(tmp_path / "whole", tmp_path, "software", 1000)
    assert len(made) == count and all(part.stat().st_size <= 1000 for part in made)
    parts.write_checksums(made, tmp_path)
    parts.Parts(tmp_path).verify("software")
    parts.Parts(tmp_path).join("software", tmp_path / "joined")
    assert (tmp_path / "joined").read_bytes() == NOISE[:size]


def test_an_archive_restores_its_files_and_compresses_only_what_shrinks(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "BLOCK_SIZE", 1000)
    files = {"empty": b"", "mixed.whl": bytes(1000) + NOISE, "model.safetensors": b"\0\0ab" * 600}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    archive.pack([tmp_path / name for name in files], tmp_path / "archive")
    archive.unpack(tmp_path / "archive", tmp_path / "out")
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == files
    with zipfile.ZipFile(tmp_path / "archive") as packed:
        assert {"mixed.whl/0.xz", "mixed.whl/1000.raw"} <= set(packed.namelist())


def test_an_inflated_wheel_holds_the_same_files(tmp_path):
    wheel = make_wheel(tmp_path, "any", 1)
    (tmp_path / "out").mkdir()
    with (
        zipfile.ZipFile(wheel) as old,
        zipfile.ZipFile(wheels.inflate(wheel, tmp_path / "out")) as new,
    ):
        assert [*map(old.read, old.namelist())] == [*map(new.read, old.namelist())]
        assert all(member.compress_type == zipfile.ZIP_STORED for member in new.infolist())


def test_the_kit_asks_for_the_gpu_runtime_without_its_extras():
    (runtime,) = (line for line in wheels.requirements() if line.startswith("onnxruntime"))
    assert runtime.startswith("onnxruntime-gpu>=")


def test_every_missing_or_damaged_part_is_named(host, kit, tmp_path):
    (kit / "software.01").unlink()
    for name in ("software.02", "t5-small.01"):
        (kit / name).write_bytes(b"cut short")
    done = install(host, kit, tmp_path / "octavo")
    assert "t5-small.01 (optional) is damaged" in done.stderr
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "software.01 is missing" in done.stderr and "software.02 is damaged" in done.stderr


@pytest.mark.parametrize("text, fault", [(None, "missing"), ("", "damaged"), ("abc", "damaged")])
def test_bad_checksums_are_named(tmp_path, text, fault):
    if text is not None:
        (tmp_path / "SHA256SUMS").write_text(text)
    with pytest.raises(errors.KitError, match=f"SHA256SUMS is {fault}"):
        parts.Parts(tmp_path).verify("software")


def test_checksums_that_lack_their_last_lines_are_named(host, kit, tmp_path):
    lines = (kit / "SHA256SUMS").read_text().splitlines(keepends=True)
    (kit / "SHA256SUMS").write_text("".join(lines[:2]))
    assert "SHA256SUMS is damaged" in install(host, kit, tmp_path / "octavo").stderr


def test_a_folder_with_other_files_is_refused(host, kit):
    assert "holds other files" in install(host, kit, host).stderr
    assert (host / SITE_PACKAGES / "old").exists()


def test_another_python_is_refused(host, tmp_path):
    kit = make_kit(tmp_path, target="Python 3.99 on Linux x86_64")
    assert "needs Python 3.99" in install(host, kit, tmp_path / "octavo").stderr


def test_the_host_lends_what_will_do_and_is_left_unchanged(host, kit, tmp_path):
    folder, before = tmp_path / "octavo", sorted(host.rglob("*"))
    done = install(host, kit, folder)
    assert done.returncode == 0, done.stderr
    assert sorted(host.rglob("*")) == before
    versions = "absent.VERSION, recent.VERSION, old.VERSION, onnxruntime.VERSION"
    assert evaluate(folder, versions) == "2 1 2 2"
    assert evaluate(folder, "[*metadata.distributions(name='onnxruntime')]") == "[]"
    assert (folder / SITE_PACKAGES / "nvidia").samefile(host / SITE_PACKAGES / "nvidia")
    assert "no torch" in done.stdout and "transformers 1 has requirement old<2" in done.stdout


def test_the_model_and_new_code_are_added_later_without_the_software_parts(host, kit, tmp_path):
    folder = tmp_path / "with a space"
    (kit / "t5-small.02").unlink()
    done = install(host, kit, folder)
    assert done.returncode == 0 and "left out. To add it, bring t5-small.02 " in done.stdout
    assert run(folder / "bin" / "gpu-check", "a b").stdout == "a b\n"

    (kit / "t5-small.02").write_bytes(b"cut short")
    done = install(host, kit, folder)
    assert done.returncode == 1 and "t5-small.02 is damaged" in done.stderr

    checksums = parts.Parts(kit).digests("software")
    make_kit(tmp_path, version=2)
    assert parts.Parts(kit).digests("software") == checksums
    for name in checksums:
        (kit / name).unlink()
    assert install(host, kit, folder).returncode == 0
    assert evaluate(folder, "octavo.VERSION, metadata.version('octavo')") == "2 2"
    assert (folder / "t5-small" / "weights").read_bytes() == NOISE
    assert run(folder / "bin" / "gpu-check", "a").stdout == f"--t5-small|{folder}/t5-small|a\n"
