"""Lends the packages of the Python that runs the installer to the new environment.

They are lent through folders of links. `--system-site-packages` would miss a host that is itself a
virtual environment, and naming the host's own folders would show its ONNX Runtime's metadata, which
`octavo doctor` takes for a broken installation.
"""

import sys
import sysconfig
from pathlib import Path

# The path files have done their work on sys.path, and their hooks could bring back what is hidden.
_HIDDEN = (
    *("onnxruntime", "onnxruntime[-_]*-info", "octavo", "octavo[-.]*"),
    *("*.pth", "__pycache__"),
)


def package_folders() -> list[Path]:
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    folders = dict.fromkeys(Path(entry).resolve() for entry in sys.path if entry)
    return [f for f in folders if f.is_dir() and f not in (standard, standard / "lib-dynload")]


def inventory(folders: list[Path]) -> list[str]:
    """Metadata folders have versions in their names, so this changes when a package does."""
    return [str(entry) for folder in folders for entry in _lent(folder)]


def lend(folders: list[Path], links: Path, site_packages: Path) -> None:
    views = [links / str(number) for number in range(len(folders))]
    for folder, view in zip(folders, views, strict=True):
        view.mkdir(parents=True)
        for entry in _lent(folder):
            (view / entry.name).symlink_to(entry)
    # A path file's folders come after the environment's own, so the kit's packages win.
    (site_packages / "host.pth").write_text("".join(f"{view}\n" for view in views))
    # onnxruntime.preload_dlls() looks for NVIDIA's wheels beside its own folder, not on sys.path.
    for folder in folders:
        if (folder / "nvidia" / "cu13").is_dir():
            (site_packages / "nvidia").symlink_to(folder / "nvidia")
            break


def _lent(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not any(map(entry.match, _HIDDEN)))
