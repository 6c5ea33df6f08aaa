import json
import shutil

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octavo.cli.errors import EXPECTED
from octavo.model.digests import sealed
from octavo.model.errors import BundleError
from octavo.model.manifest import read_manifest
from octavo.server.settings import Settings
from support.checkpoints import edit_json
from support.damage import rewrite
from support.models import load_engine
from support.servers import FREE_PORTS, assert_fails, octavo

VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1,
        3,
        17,
        300,
        2**31,
        2**70,
        0.5,
        float("nan"),
        "",
        "..",
        "\0",
        [],
        [9999],
        {},
    ]
)


@pytest.fixture
def folder(bundle, tmp_path):
    return shutil.copytree(bundle("llama"), tmp_path / "copy")


def load(folder):
    return load_engine(folder, Settings(kv_cache_size="8MiB"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3}, "format 3.*Upgrade Octavo"),
        ({"vocabulary_size": -1}, "damaged: vocabulary_size"),
        ({"generation": {"forced_first_token": 290}}, "name token 290"),
        ({"file_sizes": {"../other": 1}}, "outside its folder"),
    ],
)
def test_a_manifest_that_is_too_new_or_damaged(folder, changes, message):
    edit_json(folder / "octavo.json", **changes)
    with pytest.raises(BundleError, match=message):
        load(folder)


@pytest.mark.parametrize("name", ["octavo.json", "weights.bin", "decoder.onnx", "tokenizer.json"])
def test_a_truncated_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(BundleError, match=name):
        load(folder)


def test_the_server_refuses_a_truncated_bundle_in_one_line(folder):
    (folder / "weights.bin").write_bytes(b"")
    assert_fails(octavo("serve", folder, *FREE_PORTS), "weights.bin", "truncated")


def test_a_link_may_not_leave_the_folder(folder):
    (folder / "tokenizer.json").symlink_to(
        (folder / "tokenizer.json").rename(folder.parent / "out")
    )
    with pytest.raises(BundleError, match="outside its folder"):
        load(folder)


@pytest.mark.parametrize("way", ["../outside", "absolute", "inner/link"])
def test_a_graph_may_not_take_weights_from_outside_the_folder(folder, way):
    outside = shutil.copy(folder / "weights.bin", folder.parent / "outside")
    (folder / "inner").mkdir()
    (folder / "inner" / "link").symlink_to(outside)
    graph = onnx.load(folder / "decoder.onnx", load_external_data=False)
    for tensor in graph.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = str(outside) if way == "absolute" else way
    rewrite(folder, {"decoder.onnx": graph.SerializeToString()})
    with pytest.raises(BundleError, match=r"cannot load .*decoder\.onnx"):
        load(folder)


def places(value, path=()):
    yield path
    inner = value.items() if isinstance(value, dict) else ()
    for key, item in enumerate(value[:2]) if isinstance(value, list) else inner:
        yield from places(item, (*path, key))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t5", "llama", "bert-tag"])
def test_a_fuzzed_manifest_loads_or_is_refused_with_a_message(bundle, tmp_path, name):
    folder = shutil.copytree(bundle(name), tmp_path / "copy")
    original, refusals = (folder / "octavo.json").read_text(), []

    @settings(max_examples=150)
    @given(st.sampled_from(list(places(json.loads(original)))), VALUES)
    def change(path, value):
        parent = whole = [json.loads(original)]
        *way, last = 0, *path
        for key in way:
            parent = parent[key]
        parent[last] = value
        (folder / "octavo.json").write_text(json.dumps(whole[0]))
        try:
            sealed(read_manifest(folder), folder).write(folder)  # or its digest refuses them all
            load(folder)
        except EXPECTED as error:
            refusals.append(error)

    change()
    assert len(refusals) > 50
