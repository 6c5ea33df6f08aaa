import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed_for_the_wheel():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join(["octavo", *path.parent.relative_to(ROOT).parts])
        for folder in settings["package-dir"].values()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(settings["packages"])


def test_every_top_folder_is_linted_and_reaches_the_image():
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    folders = {Path(folder).parts[0] for folder in tools["setuptools"]["package-dir"].values()}
    (in_makefile,) = re.findall(r"^PACKAGES := (.*)", (ROOT / "Makefile").read_text(), re.M)
    assert set(in_makefile.split()) == folders
    assert {name.split(".")[1] for name in tools["importlinter"]["root_packages"]} == folders
    assert {f"!{folder}" for folder in folders} <= set((ROOT / ".dockerignore").read_text().split())
