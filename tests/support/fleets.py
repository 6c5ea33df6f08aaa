"""Config files for a real server, and calls that go on while it changes."""

import json
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from octavo.model.manifest import read_manifest
from support.servers import wait_until


def write_config(path, models, **settings):
    """Whole, as the docs advise. A model is a folder, or its settings."""
    draft = path.with_suffix(".next")
    draft.write_text(json.dumps({"models": models, **settings}, default=str))
    draft.replace(path)
    return path


def digest_of(folder):
    return read_manifest(folder).digest


def versions(server):
    infos = (each.labels for each in server.samples() if each.name == "octavo_model_info")
    return {info["model"]: info["digest"] for info in infos}


def wait_for_versions(server, **folders):
    expected = {name: digest_of(folder) for name, folder in folders.items()}
    wait_until(lambda: versions(server) == expected)


@contextmanager
def calling(*calls):
    """Each is made over and over, on a thread. It yields their results, and raises their faults."""
    is_over, results = threading.Event(), [[] for _ in calls]

    def repeat(call, own):
        while not is_over.is_set():
            own.append(call())

    with ThreadPoolExecutor(len(calls)) as pool:
        callers = [pool.submit(repeat, *pair) for pair in zip(calls, results, strict=True)]
        try:
            wait_until(lambda: all(results) or any(each.done() for each in callers))
            yield results
        finally:
            is_over.set()
        for caller in callers:
            caller.result()


def project(folder, **files):
    """As a kubelet does: each file is a link through `..data`, which one rename swaps."""
    folder.mkdir(exist_ok=True)
    data, version = folder / "..data", Path(tempfile.mkdtemp(prefix="..", dir=folder))
    version.chmod(0o755)
    old = data.resolve() if data.exists() else None
    for name, content in files.items():
        (version / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(data)
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    if old:
        shutil.rmtree(old)
