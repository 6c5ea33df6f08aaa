"""Writes the kit's folder: one small installer with all that a commit changes, and the parts."""

import shutil
import tempfile
import zipapp
from collections.abc import Sequence
from pathlib import Path

from .parts import write_checksums

INSTALLER = ("__init__", "archive", "environment", "errors", "host", "install", "parts")
# Any Python can parse this, so the wrong one gets an answer and not a syntax error.
_ENTRY = """\
import platform, sys

found = "Python %d.%d on %s %s" % (sys.version_info[:2] + (platform.system(), platform.machine()))
if found != {target!r}:
    sys.exit("error: This kit needs %s, and this is %s." % ({target!r}, found))

from gpu_kit.install import main

main()
"""


def write_installer(
    file: Path, target: str, wheel: Path, requirements: list[str], check: Sequence[Path]
) -> None:
    with tempfile.TemporaryDirectory() as name:
        contents = Path(name)
        (contents / "__main__.py").write_text(_ENTRY.format(target=target))
        (contents / "requirements.txt").write_text("\n".join(requirements))
        (contents / "gpu_kit").mkdir()
        for module in INSTALLER:
            shutil.copy(Path(__file__).with_name(f"{module}.py"), contents / "gpu_kit")
        shutil.copy(wheel, contents)
        for folder in check:
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(folder, contents / "tests" / folder.name, ignore=ignored)
        zipapp.create_archive(contents, file, compressed=True)


def write_kit(folder: Path, files: Sequence[Path]) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    for file in files:
        shutil.copy2(file, folder)
    # The installer's comes last, so that a list that is cut short fails the first check.
    write_checksums(sorted(files, key=lambda file: file.suffix == ".pyz"), folder)
