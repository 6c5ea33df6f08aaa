"""`pytorch_model.bin`, read with no PyTorch and without running its code."""

import json
import os
import pickle
import shutil
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from gpu_trace.tracing import VENV
from octavo.model.errors import CheckpointError
from octavo.model.manifest import read_manifest
from octavo.model.tensor_files import list_tensors
from support.programs import output_of
from support.servers import octavo

both_forms = pytest.mark.parametrize("zipped", [True, False])


def saved(content, path, zipped):
    torch.save(content, path, _use_new_zipfile_serialization=zipped)
    return path


@both_forms
def test_shards_with_old_names_export_where_pytorch_is_not_installed(
    checkpoint, bundle, tmp_path, zipped
):
    has_torch = "import importlib.util as u; print(bool(u.find_spec('torch')))"
    assert output_of(VENV / "bin" / "python", "-c", has_torch).strip() == "False"
    folder, index = shutil.copytree(checkpoint("bert"), tmp_path / "model"), {}
    tensors = [*load_file(folder / "model.safetensors").items()]
    for number in range(2):
        shard = {n.replace("Norm.weight", "Norm.gamma"): t.clone() for n, t in tensors[number::2]}
        path = saved(shard, folder / f"pytorch_model-0000{number + 1}-of-00002.bin", zipped)
        index |= dict.fromkeys(shard, path.name)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": index}))
    (folder / "model.safetensors").unlink()
    flags = "-o", tmp_path / "out", "--precision", "fp32"
    process = octavo("export", folder, *flags, command=[VENV / "bin" / "octavo"])
    assert process.returncode == 0, process.stderr
    made, expected = (
        read_manifest(each).file_digests for each in (tmp_path / "out", bundle("bert"))
    )
    assert made["weights.bin"] == expected["weights.bin"]


@both_forms
def test_every_type_and_view_has_pytorchs_values(tmp_path, zipped):
    whole = torch.randn(6, 5, generator=torch.Generator().manual_seed(0))
    tensors = {str(kind): whole.to(kind) for kind in (torch.half, torch.bfloat16, torch.double)}
    tensors |= {"transposed": whole.T, "slice": whole[2:, 1::2], "repeated": whole[1].expand(3, 5)}
    tensors |= {"scalar": whole[3, 3], "empty": whole[:0], "parameter": torch.nn.Parameter(whole)}
    others = {"steps": torch.arange(3), "milestones": Counter([3]), "kind": torch.half, "seen": {1}}
    others |= {"turns": torch.ones(2, dtype=torch.cfloat), "sparse": whole.to_sparse()}
    found = list_tensors(saved({"model": tensors, **others}, tmp_path / "weights.bin", zipped))
    assert not any(found.pop(name).is_float for name in ("steps", "turns"))
    assert len(found) == len(tensors)
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(found[f"model.{name}"].read(), tensor.detach().float())


@both_forms
@pytest.mark.parametrize("function", [os.mkdir, eval, torch.load, np.load, pickle.loads])
def test_a_pickle_that_names_any_other_callable_is_refused(tmp_path, zipped, function):
    class Calls:
        def __reduce__(self):
            return function, (str(tmp_path / "ran"),)

    path = saved({"weight": torch.ones(2), "other": Calls()}, tmp_path / "weights.bin", zipped)
    with pytest.raises(CheckpointError, match=f"{function.__name__}'. Octavo never runs"):
        list_tensors(path)
    assert not (tmp_path / "ran").exists()


@both_forms
def test_a_cut_file_is_refused_and_a_damaged_one_never_fails_in_another_way(tmp_path, zipped):
    path = saved({"a": torch.ones(40, 3), "b": torch.ones(5)[1:]}, tmp_path / "w.bin", zipped)
    whole = path.read_bytes()
    for size in range(0, len(whole), 37):
        path.write_bytes(whole[:size])
        with pytest.raises(CheckpointError, match="damaged"):
            list_tensors(path)

    @settings(max_examples=300)
    @given(st.integers(0, len(whole) - 1), st.sampled_from([0, 1, 41, 127, 255]))
    def change(place, byte):
        path.write_bytes(whole[:place] + bytes([byte]) + whole[place + 1 :])
        with suppress(CheckpointError):
            assert all(each.read().shape == each.shape for each in list_tensors(path).values())

    change()
