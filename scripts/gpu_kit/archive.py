"""Packs files in blocks that are compressed apart, so that every core can work on them.

An archive is a zip file, with a member named FILE/OFFSET.xz or FILE/OFFSET.raw for each block.
"""

import lzma
import os
import zipfile
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

FORMAT = 1  # raise it with any change that makes kept parts unreadable
BLOCK_SIZE = 16 * 2**20
_THREADS = min(16, os.cpu_count() or 1)
_GENERAL = {"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": BLOCK_SIZE}
# Weights repeat nothing that is worth a search, but each byte of a float has its own statistics.
_FLOATS = {"id": lzma.FILTER_LZMA2, "preset": 0, "lc": 0, "lp": 2, "pb": 2}


def pack(files: Sequence[Path], archive: Path) -> None:
    """The same files always give the same bytes, so a rebuilt part need not travel again."""
    blocks = [
        (file, offset)
        for file in sorted(files)
        for offset in range(0, file.stat().st_size or 1, BLOCK_SIZE)
    ]
    with ThreadPoolExecutor(_THREADS) as pool, zipfile.ZipFile(archive, "w") as packed:
        for name, data in pool.map(lambda block: _compress(*block), blocks):
            packed.writestr(zipfile.ZipInfo(name), data)


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(parents=True)

    def restore(name: str) -> None:
        member = PurePosixPath(name)
        with zipfile.ZipFile(archive) as packed:
            data = packed.read(name)
        descriptor = os.open(folder / member.parent.name, os.O_WRONLY | os.O_CREAT, 0o666)
        with os.fdopen(descriptor, "wb") as file:
            file.seek(int(member.stem))
            file.write(lzma.decompress(data) if member.suffix == ".xz" else data)

    with ThreadPoolExecutor(_THREADS) as pool, zipfile.ZipFile(archive) as packed:
        list(pool.map(restore, packed.namelist()))


def _compress(file: Path, offset: int) -> tuple[str, bytes]:
    with file.open("rb") as source:
        source.seek(offset)
        data = source.read(BLOCK_SIZE)
    # CUDA kernels come compressed. xz would take 4% off them, and double the time to install.
    if len(zlib.compress(data, 1)) > 0.95 * len(data):
        return f"{file.name}/{offset}.raw", data
    method = _FLOATS if file.suffix == ".safetensors" else _GENERAL
    return f"{file.name}/{offset}.xz", lzma.compress(data, filters=[method])
