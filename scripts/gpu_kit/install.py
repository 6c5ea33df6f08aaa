"""Installs Octavo from the parts beside this file, with no network. It changes only FOLDER."""

import argparse
import importlib.util
import json
import shlex
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from . import archive, host
from .environment import Environment
from .errors import KitError
from .parts import MODEL, SOFTWARE, Parts

_RECORD = "gpu-kit.json"  # what each step was made from, so that a second run can skip it
_CHECK_NEEDS = ("torch", "transformers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", metavar="FOLDER", type=Path, help="a new folder, or one from an earlier run"
    )
    folder = parser.parse_args().folder.resolve()
    try:
        _install(Path(sys.argv[0]).resolve(), folder)
    except (KitError, OSError) as error:
        sys.exit(f"error: {error}")


def _install(installer: Path, root: Path) -> None:
    parts = Parts(installer.parent)
    parts.verify("install")
    if root.exists() and any(root.iterdir()) and not (root / _RECORD).exists():
        raise KitError(f"{root} holds other files. Name a new or an empty folder.")
    if Path(sys.prefix).resolve() == root:
        raise KitError(f"Run this with the host's Python, not the one in {root}.")
    root.mkdir(parents=True, exist_ok=True)
    (root / _RECORD).touch()

    environment = Environment(root)
    # /tmp is often small, or in memory.
    with tempfile.TemporaryDirectory(dir=root) as name:
        scratch = Path(name)
        with zipfile.ZipFile(installer) as contents:
            contents.extractall(scratch)
        requirements = (scratch / "requirements.txt").read_text().splitlines()
        _install_software(parts, requirements, environment, scratch)
        _install_octavo(environment, scratch)
        _install_model(parts, root, scratch)

    for conflict in environment.conflicts(*_CHECK_NEEDS):
        print(f"warning: gpu-check may fail, since {conflict}")
    if absent := [name for name in _CHECK_NEEDS if not importlib.util.find_spec(name)]:
        print(
            f"This Python has no {' or '.join(absent)}: the server works, but gpu-check will not."
        )
    print(f"Installed. Next: {shlex.quote(str(root / 'bin' / 'octavo'))} doctor")


def _install_software(
    parts: Parts, requirements: list[str], environment: Environment, scratch: Path
) -> None:
    folders = host.package_folders()
    root = environment.root
    origin = [parts.digests(SOFTWARE), requirements, str(root), sys.prefix, host.inventory(folders)]
    if _recorded(root).get(SOFTWARE) == origin:
        print("The dependencies are already installed.")
        return
    parts.verify(SOFTWARE, optional_group=MODEL)
    wheels = _unpack(parts, SOFTWARE, scratch)
    _record(root, SOFTWARE, None)  # so that an interrupted run is not taken for a whole one
    environment.create(wheels, folders)
    lacking = environment.lacking(requirements, wheels)
    environment.add(lacking)
    _record(root, SOFTWARE, origin)
    print("From the kit:", ", ".join(" ".join(wheel.name.split("-")[:2]) for wheel in lacking))


def _install_octavo(environment: Environment, scratch: Path) -> None:
    environment.remove("octavo")
    environment.add([*scratch.glob("octavo-*.whl")])

    root = environment.root
    _replace(root / "tests", scratch / "tests")
    (environment.site_packages / "gpu_check.pth").write_text(f"{root / 'tests'}\n")
    python, model = shlex.quote(str(environment.python)), shlex.quote(str(root / MODEL))
    launcher = root / "bin" / "gpu-check"
    launcher.write_text(
        "#!/bin/sh\n"
        f'if [ -d {model} ]; then set -- --t5-small {model} "$@"; fi\n'
        f'exec {python} -P -m gpu_check "$@"\n'
    )
    launcher.chmod(0o755)


def _install_model(parts: Parts, root: Path, scratch: Path) -> None:
    digests, is_there = parts.digests(MODEL), (root / MODEL).is_dir()
    if is_there and (_recorded(root).get(MODEL) == digests or parts.missing(MODEL)):
        print(f"{MODEL} is already installed.")
    elif parts.missing(MODEL):
        wanted = ", ".join(parts.faults(MODEL))
        print(f"{MODEL} was left out. To add it, bring {wanted} and run this again.")
    else:
        try:
            parts.verify(MODEL)
        except KitError as error:
            raise KitError(f"Octavo is installed, but {MODEL} was left out.\n{error}") from None
        _replace(root / MODEL, _unpack(parts, MODEL, scratch))
        _record(root, MODEL, digests)
        print(f"{MODEL} is in {root / MODEL}")


def _unpack(parts: Parts, group: str, scratch: Path) -> Path:
    joined = scratch / "joined"
    parts.join(group, joined)
    archive.unpack(joined, scratch / group)
    joined.unlink()
    return scratch / group


def _replace(folder: Path, new: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    new.rename(folder)


def _recorded(root: Path) -> dict[str, object]:
    return dict(json.loads((root / _RECORD).read_text() or "{}"))


def _record(root: Path, step: str, origin: object) -> None:
    (root / _RECORD).write_text(json.dumps(_recorded(root) | {step: origin}))
