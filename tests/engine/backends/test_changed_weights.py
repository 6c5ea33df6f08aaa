"""A change to a bundle in use leaves the model as it was, or fails it. No answer is wrong."""

import asyncio
import mmap
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from octavo.engine.backends.devices import Cpu
from octavo.engine.backends.opening import open_backend
from octavo.engine.backends.probe import outputs_of
from octavo.model.bundle import Bundle
from octavo.model.errors import BundleChangedError
from octavo.server.models.attention_maps import AttentionMaps, Wanted
from support.damage import flip_a_bit
from support.emulation import EmulatedGpu
from support.models import LocalEncoder, LocalModel
from support.servers import wait_until

CHANGED = r"weights\.bin .* while it was in use\. Serve a whole bundle"


@pytest.fixture
def copy(bundle, tmp_path):
    return lambda *which: shutil.copytree(bundle(*which), tmp_path / "copy")


def load(folder):
    if Bundle(folder).manifest.task:
        return LocalEncoder(folder)
    is_cuda = (folder / "select.onnx").exists()
    return LocalModel(folder, pages=8, gpu=EmulatedGpu() if is_cuda else None)


def answer(model):
    probe = model.manifest.probe
    return outputs_of(model.backend, model.manifest, probe.source, probe.tokens)


def during_steps(model, before, after=lambda: None):
    """Makes the changes once `submit` has looked at the file, and before `collect` does."""
    submit = model.backend._submit

    def disturbed(step):
        before()
        submit(step)
        after()

    model.backend._submit = disturbed


def maps_from(maps):
    inputs = {"decoder_tokens": [5, 6, 7], "decoder_positions": [0, 1, 2]}
    try:
        return asyncio.run(maps.weights(inputs, [Wanted("decoder.0", [0], 3, 3)]))[0]
    finally:
        maps.stop()


def rename_another_over(path):
    path.with_name("other").write_bytes(bytes(path.stat().st_size))
    path.with_name("other").replace(path)


def write_and_set_the_time_back(path):
    before = path.stat()
    flip_a_bit(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_through_a_mapping(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[100] ^= 1


def empty_the_others(path):
    for other in set(path.parent.iterdir()) - {path}:
        other.write_bytes(b"")


HARMLESS = {
    "chmod": lambda path: path.chmod(0o444),
    "link": lambda path: path.with_name("link").hardlink_to(path),
    "touch": Path.touch,
    "rename over": rename_another_over,
    "folder deleted": lambda path: shutil.rmtree(path.parent),
    "other files": empty_the_others,
}
HARMFUL = [flip_a_bit, write_and_set_the_time_back, write_through_a_mapping]


@pytest.mark.parametrize("change", HARMLESS)
def test_what_leaves_the_weights_alone_leaves_the_model_alone(copy, bundle, change):
    model = load(folder := copy("llama"))
    expected, maps = answer(model), AttentionMaps(model.bundle, "auto")
    during_steps(model, lambda: HARMLESS[change](folder / "weights.bin"))
    assert np.array_equal(answer(model), expected)
    model.bundle.check_unchanged()
    if change in ("rename over", "folder deleted", "other files"):
        untouched = AttentionMaps(Bundle(bundle("llama")), "auto")
        assert np.array_equal(maps_from(maps), maps_from(untouched))


@pytest.mark.parametrize("which", [("llama", "int8"), ("bert",), ("llama", "fp16")], ids=str)
def test_a_step_that_a_write_overlaps_gives_no_result_even_if_it_is_undone(copy, which):
    model = load(folder := copy(*which))
    during_steps(model, *[lambda: flip_a_bit(folder / "weights.bin")] * 2)
    for call in (lambda: answer(model), model.bundle.check_unchanged, model.backend.probe):
        with pytest.raises(BundleChangedError, match=CHANGED):
            call()


@pytest.mark.parametrize("has_inotify", [True, False])
@pytest.mark.parametrize("change", HARMFUL)
def test_a_write_is_noticed_by_a_step_and_by_polling(copy, monkeypatch, change, has_inotify):
    if not has_inotify:
        monkeypatch.setattr("octavo.model.watched_file._watch_writes", lambda file: None)
    model = load(folder := copy("llama"))
    idle = Bundle(folder)
    change(folder / "weights.bin")
    with pytest.raises(BundleChangedError, match=CHANGED):
        answer(model)
    with pytest.raises(BundleChangedError, match=CHANGED):
        wait_until(idle.check_unchanged, 10)


def test_an_error_that_a_change_may_explain_gives_way_to_it(copy):
    model = load(folder := copy("llama"))
    during_steps(model, lambda: flip_a_bit(folder / "weights.bin"), lambda: 1 / 0)
    with pytest.raises(BundleChangedError, match=CHANGED):
        answer(model)


@pytest.mark.parametrize("change", [flip_a_bit, lambda path: os.truncate(path, 64)])
def test_attention_maps_fail_when_the_weights_change_under_their_process(copy, change):
    maps = AttentionMaps(Bundle(folder := copy("llama")), "auto")
    ask = maps._ask
    maps._ask = lambda *arguments: change(folder / "weights.bin") or ask(*arguments)
    with pytest.raises(BundleChangedError, match=CHANGED):
        maps_from(maps)


@pytest.mark.parametrize("name", ["weights.bin", "decoder.onnx"])
def test_a_file_that_is_replaced_once_verified_is_not_loaded(copy, name):
    verified = Bundle(folder := copy("llama"))
    rename_another_over(folder / name)
    with pytest.raises(BundleChangedError, match=f"{name} changed while it was being loaded"):
        open_backend(verified, Cpu())


def test_the_weights_are_one_shared_mapping_until_the_backend_closes(copy):
    def mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return [line.split()[1] for line in lines if str(folder) in line]

    model = load(folder := copy("t5", "int8"))
    expected = answer(model)
    assert mappings() == ["r--s"]
    # With no check in the way, a change shows that the kernels read the file and not a copy.
    model.backend._weights_file = Bundle(shutil.copytree(folder, folder.with_name("other"))).weights
    with (folder / "weights.bin").open("r+b") as file:
        file.write(bytes(model.bundle.weights.size))
    assert not np.array_equal(answer(model), expected)
    model.backend.close()
    assert not mappings()


def run_apart(function, folder):
    """In a process of its own, which SIGBUS may end."""
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-P", __file__, function.__name__, folder]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def copy_over_during_a_step(folder):
    model, path = load(folder), folder / "weights.bin"
    content = path.read_bytes()
    during_steps(model, lambda: os.truncate(path, 0), lambda: path.write_bytes(content))
    with pytest.raises(BundleChangedError, match=r"weights\.bin was cut short"):
        answer(model)


def read_past_the_end_of_another_file(folder):
    model = load(folder)
    with (folder / "tokenizer.json").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        file.truncate(0)
        print(mapped[0], model)


@pytest.mark.parametrize("which", [("t5", "int8"), ("llama",), ("bert",)], ids=str)
def test_cp_during_a_step_fails_the_step_and_not_the_process(copy, which):
    process = run_apart(copy_over_during_a_step, copy(*which))
    assert process.returncode == 0, process.stderr


def test_any_other_bus_error_still_ends_the_process(copy):
    assert run_apart(read_past_the_end_of_another_file, copy("llama")).returncode == -signal.SIGBUS


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
