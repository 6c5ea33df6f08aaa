"""Changes to a copy of a bundle."""

import os

from octavo.model.digests import sealed
from octavo.model.manifest import Manifest, read_manifest


def flip_a_bit(path):
    with path.open("r+b", buffering=0) as file:
        middle = path.stat().st_size // 2
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, middle)[0] ^ 1]), middle)


def rewrite(folder, files=(), **changes):
    """Changes the bundle as if export had written it so. `files` has contents by name."""
    manifest = Manifest.model_validate(read_manifest(folder).model_dump() | changes)
    for name in files:
        (folder / name).write_bytes(files[name])
    sealed(manifest, folder).write(folder)
