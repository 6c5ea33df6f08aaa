"""Prints pip constraints that hold what users install to the lowest versions that we declare."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

_EXTRAS = ("cpu", "plot", "tracing")  # development pins PyTorch, and the GPU's has its own build

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [line for name in _EXTRAS for line in project["optional-dependencies"][name]]
for requirement in map(Requirement, [*project["dependencies"], *extras]):
    (lowest,) = (each.version for each in requirement.specifier if each.operator == ">=")
    print(f"{requirement.name}=={lowest}")
