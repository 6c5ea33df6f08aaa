"""The virtual environment that the kit installs into, and pip's work in it."""

import json
import os
import shutil
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlparse

from . import host
from .errors import KitError

_INSTALL = ("install", "--quiet", "--no-index")


class Environment:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.python = root / "bin" / "python"
        self.site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}))
        # The kit brings its own pip, since the host's may be absent or too old to write a report.
        self._pip = root / "lib" / "installer"

    def create(self, wheels: Path, host_folders: list[Path]) -> None:
        """Replaces the packages of an earlier install, and keeps the rest of the folder."""
        for name in ("bin", "lib"):
            if (self.root / name).exists():
                shutil.rmtree(self.root / name)
        venv.create(self.root, symlinks=True)
        host.lend(host_folders, self.root / "lib" / "host", self.site_packages)
        with zipfile.ZipFile(next(wheels.glob("pip-*.whl"))) as pip:
            pip.extractall(self._pip)

    def lacking(self, requirements: list[str], wheels: Path) -> list[Path]:
        """Those of the wheels that are needed, because the host's are absent or will not do."""
        plan = ("--dry-run", "--report", "-", "--find-links", str(wheels))
        report = json.loads(self._run_pip(*_INSTALL, *plan, *requirements))
        urls = [item["download_info"]["url"] for item in report["install"]]
        return sorted(Path(unquote(urlparse(url).path)) for url in urls)

    def add(self, wheels: list[Path]) -> None:
        # Unless it ignores what is installed, pip would try to remove the host's older versions.
        options = ("--ignore-installed", "--no-deps", "--no-compile")
        if wheels:
            self._run_pip(*_INSTALL, *options, *map(str, wheels))

    def remove(self, package: str) -> None:
        for folder in [*self.site_packages.glob(package), *self.site_packages.glob(f"{package}-*")]:
            shutil.rmtree(folder)

    def conflicts(self, *packages: str) -> list[str]:
        """In pip's words, each requirement of these packages that is not met."""
        lines = self._run_pip("check", may_fail=True).splitlines()
        return [line for line in lines if line.partition(" ")[0] in packages]

    def _run_pip(self, *arguments: str, may_fail: bool = False) -> str:
        # None of the host's settings may add an index, a constraint or another target.
        options = ("--isolated", "--no-cache-dir", "--disable-pip-version-check")
        done = subprocess.run(
            [str(self.python), "-I", str(self._pip / "pip"), *options, *arguments],
            env=os.environ | {"PIP_CONFIG_FILE": os.devnull},
            capture_output=True,
            text=True,
        )
        if done.returncode and not may_fail:
            raise KitError(f"pip failed:\n{done.stdout}{done.stderr}".rstrip())
        return done.stdout
