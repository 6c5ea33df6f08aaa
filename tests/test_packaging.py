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
