"""Records a release: python -m promises.record REVISION."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .release import RELEASES, TESTS, importing


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=TESTS.parent, text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", help="a commit or tag, whose code is built and run")
    commit = git("rev-parse", "--verify", f"{parser.parse_args().revision}^{{commit}}")
    target = RELEASES / commit[:7]
    if target.exists():
        sys.exit(f"{target} exists. What a release recorded is never written again.")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        git("archive", "-o", work / "source.zip", commit)
        shutil.unpack_archive(work / "source.zip", work / "source")
        install = "install", "--quiet", "--no-deps", "--target", work / "site", work / "source"
        env = os.environ | {"OCTAVO_REQUIRE_KERNELS": "1"}
        subprocess.run([sys.executable, "-m", "pip", *install], env=env, check=True)
        env = {name: value for name, value in env.items() if not name.startswith("OCTAVO_")}
        recorder = [sys.executable, "-P", "-m", "promises.recorder", "source", "site", "release"]
        subprocess.run(recorder, env=env | importing(work / "site"), cwd=work, check=True)
        RELEASES.mkdir(exist_ok=True)
        shutil.move(work / "release", target)
    print(f"Recorded {target}. Commit it.")


if __name__ == "__main__":
    main()
