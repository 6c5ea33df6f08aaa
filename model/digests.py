"""The digests that tie a bundle's files and manifest to what export wrote."""

import hashlib
import json
from collections.abc import Mapping
from io import BufferedReader, FileIO
from pathlib import Path

from octavo.model.errors import BundleError
from octavo.model.format_1 import format_1_digest
from octavo.model.manifest import FORMAT, MANIFEST_FILE, REMEDY, Manifest

# None of these can change an answer. Export adds the last two once it has measured the bundle.
_NOT_COVERED = {"name", "digest", "divergence", "probe"}


def file_digest(file: BufferedReader | FileIO) -> str:
    file.seek(0)
    return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def content_digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def sealed(manifest: Manifest, folder: Path) -> Manifest:
    """The manifest with the sizes and digests of the folder's files, and with its own digest."""
    sizes, digests = {}, {}
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.name != MANIFEST_FILE:
            with path.open("rb") as file:
                sizes[path.name], digests[path.name] = path.stat().st_size, file_digest(file)
    files = {"format": FORMAT, "file_sizes": sizes, "file_digests": digests}
    whole = Manifest.model_validate(manifest.model_dump() | files)  # so that defaults are stored
    return whole.model_copy(update={"digest": _manifest_digest(whole)})


def verify(manifest: Manifest, folder: Path, found: Mapping[str, str]) -> None:
    """`found` has the digest of each file that the manifest lists, as it was read."""
    if manifest.format == 1:
        if format_1_digest(manifest.model_dump(mode="json"), found) != manifest.digest:
            suspects = ", ".join(sorted(found, key=manifest.file_sizes.__getitem__, reverse=True))
            raise BundleError(
                f"{folder} does not match its digest: one of {suspects} and {MANIFEST_FILE} is "
                f"damaged or was edited. Format 1 has one digest for them all. {REMEDY}"
            )
        return
    if _manifest_digest(manifest) != manifest.digest:
        raise BundleError(
            f"{folder / MANIFEST_FILE} does not match its digest: it is damaged, or more than "
            f"its name was edited. {REMEDY}"
        )
    for name, digest in found.items():
        if digest != manifest.file_digests.get(name):
            raise BundleError(
                f"{folder / name} does not match its digest: it is damaged, or belongs to another "
                f"bundle. {REMEDY}"
            )


def _manifest_digest(manifest: Manifest) -> str:
    """Of the stored fields alone, so one that a later release adds changes no older digest."""
    content = manifest.model_dump(
        mode="json", exclude_unset=True, exclude_none=True, exclude=_NOT_COVERED
    )
    return content_digest(json.dumps(content, sort_keys=True).encode())
