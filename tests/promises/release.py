"""A release's folder, and a server of the bundles in it."""

import json
import os
import sys
import tarfile
from pathlib import Path

from support.servers import Server

TESTS = Path(__file__).parents[1]
RELEASES = Path(__file__).with_name("releases")
KEY = "a-key-for-these-tests-only"


class Release:
    def __init__(self, folder):
        self.folder, self.name = folder, folder.name

    def read(self, name):
        return json.loads((self.folder / f"{name}.json").read_text("utf-8"))

    def write(self, name, entries):
        """An entry on each line."""
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(entries[key])}" for key in entries)
        (self.folder / f"{name}.json").write_text(f"{{\n{lines}\n}}\n", "utf-8")

    def pack(self, name, folder):
        """Archives keep stored files small, and safe from formatters and from the tests."""

        def anonymous(entry):
            entry.uid = entry.gid = entry.mtime = 0
            entry.uname = entry.gname = ""
            return entry

        with tarfile.open(self.folder / f"{name}.tar.xz", "w:xz") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name, filter=anonymous)

    def unpack(self, name, folder):
        with tarfile.open(self.folder / f"{name}.tar.xz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # from 3.11.4
            archive.extractall(folder)
        return folder


def releases():
    return [Release(folder) for folder in sorted(RELEASES.iterdir()) if folder.is_dir()]


def importing(*folders):
    """The environment of a process that looks in these folders first."""
    paths = [*map(str, folders), os.environ.get("PYTHONPATH"), str(TESTS)]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


def serve(bundles, *flags):
    """Serves every bundle in a folder, with a key."""
    keys = bundles / "keys"
    keys.write_text(f"tests {KEY}\n")
    return Server(
        *(path for path in sorted(bundles.iterdir()) if path.is_dir()),
        *("--http-api", "--threads", 1, "--kv-cache-size", "32MiB", "--api-keys-file", keys),
        *flags,
        command=(sys.executable, "-P", "-m", "promises.internals"),
        env=importing(),
    )
