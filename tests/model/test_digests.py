"""A bundle is verified before it serves, in today's format and in each released one."""

import hashlib
import json
import shutil

import pytest
from promises.release import releases

from octavo.model.bundle import Bundle
from octavo.model.errors import BundleError
from octavo.model.manifest import GenerationDefaults, Manifest, read_manifest
from support.checkpoints import edit_json
from support.damage import flip_a_bit
from support.servers import FREE_PORTS, assert_fails, octavo


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return {
        each.name: each.unpack("bundles", tmp_path_factory.mktemp("released"))
        for each in releases()
    }


@pytest.fixture(params=["today", "f64195f"])
def folder(request, bundle, released, tmp_path):
    source = bundle("t5") if request.param == "today" else released[request.param] / "t5-int8"
    return shutil.copytree(source, tmp_path / "copy")


def test_a_flipped_bit_in_any_file_is_refused_by_name(folder):
    manifest = read_manifest(folder)
    assert len(manifest.file_sizes) == 6
    for name in manifest.file_sizes:
        flip_a_bit(folder / name)
        with pytest.raises(BundleError, match="does not match its digest") as caught:
            Bundle(folder)
        named = {each for each in manifest.file_sizes if each in str(caught.value)}
        assert named == (set(manifest.file_sizes) if manifest.format == 1 else {name})
        flip_a_bit(folder / name)
    assert Bundle(folder).manifest == manifest


def test_the_server_refuses_a_flipped_bit_in_one_line(folder):
    flip_a_bit(folder / "weights.bin")
    assert_fails(octavo("serve", folder, *FREE_PORTS), "weights.bin", "export the bundle again")


@pytest.mark.parametrize(
    "changes",
    [
        {"prefix": "other: "},
        {"prefix": "\ud800"},
        {"generation": {"start_token": 1}},
        {"digest": ""},
        {"file_sizes": {}},
    ],
    ids=ascii,
)
def test_an_edited_manifest_is_refused(folder, changes):
    edit_json(folder / "octavo.json", **changes)
    with pytest.raises(BundleError, match=r"octavo\.json"):
        Bundle(folder)


def test_a_bundle_may_be_renamed_reformatted_and_given_other_files(folder):
    content = json.loads((folder / "octavo.json").read_text()) | {"name": "other"}
    content["generation"]["top_p"] = 1  # for 1.0, as jq writes it
    (folder / "octavo.json").write_text(json.dumps(dict(sorted(content.items()))))
    edit_json(folder / "octavo.json", task=None)  # which removes each null
    (folder / "README.md").write_text("Notes")
    manifest = Bundle(folder).manifest
    assert (manifest.name, manifest.digest) == ("other", content["digest"])


def test_a_field_that_a_later_release_adds_disturbs_no_digest(folder, monkeypatch):
    class LaterDefaults(GenerationDefaults):
        typical_p: float = 0.0

    class LaterManifest(Manifest):
        generation: LaterDefaults
        licence: str = ""

    monkeypatch.setattr("octavo.model.manifest.Manifest", LaterManifest)
    assert Bundle(folder).manifest.generation.typical_p == 0


def test_a_files_digest_is_its_sha256(bundle):
    expected = hashlib.sha256((bundle("t5") / "weights.bin").read_bytes()).hexdigest()
    assert read_manifest(bundle("t5")).file_digests["weights.bin"] == f"sha256:{expected}"


def test_every_released_bundle_is_verified(released):
    folders = [folder for release in released.values() for folder in release.iterdir()]
    assert len(folders) >= 26
    for folder in folders:
        assert Bundle(folder).manifest.name == folder.name
