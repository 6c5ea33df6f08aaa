"""The store of kept fixtures never gives a stale, damaged or half-made one."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import kept
from support.programs import ROOT, output_of
from support.store import Store, content_digest


class Maker:
    count = 0

    def __call__(self, folder):
        self.count += 1
        (folder / "file").write_text("whole")


def test_an_entry_is_made_once_and_replaced_when_its_key_changes(tmp_path):
    make = Maker()
    with ThreadPoolExecutor(4) as pool:
        (first,) = set(pool.map(lambda _: Store(tmp_path).get("a", 1, make), range(8)))
    assert make.count == 1
    assert Store(tmp_path).get("a", 2, make).exists() and not first.exists()


@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda file: file.write_text("cut"), lambda file: file.with_name("b").touch()],
    ids=["removed", "changed", "added"],
)
def test_a_damaged_entry_is_made_again(tmp_path, damage):
    damage(Store(tmp_path).get("a", 1, Maker()) / "file")
    folder = Store(tmp_path).get("a", 1, Maker())
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"file": "whole"}


def test_a_failed_entry_is_not_kept(tmp_path):
    with pytest.raises(ZeroDivisionError):
        Store(tmp_path).get("a", 1, lambda folder: 1 / 0)
    assert (Store(tmp_path).get("a", 1, Maker()) / "file").exists()


def test_only_names_that_are_long_unused_are_removed(tmp_path):
    store = Store(tmp_path)
    unused, used = (store.get(name, 1, Maker()) for name in "ab")
    for folder in (unused, used):
        os.utime(folder.parent, (0, 0))
    store.get("b", 1, Maker())
    store.remove_unused()
    assert (unused.exists(), used.exists()) == (False, True)


def test_a_digest_follows_content(tmp_path):
    before = content_digest(tmp_path)
    Maker()(tmp_path)
    assert content_digest(tmp_path) != before


def test_a_bundles_key_covers_the_source_that_export_imports():
    code = f"import sys, {kept.export_checked.__module__}\n"
    code += "print(*(m.__file__ for n, m in sys.modules.items() if 'octavo.' in n), sep='\\n')"
    files = [Path(line) for line in output_of(sys.executable, "-P", "-c", code).splitlines()]
    modules = [file for file in files if file.suffix == ".py" and file.name != "__init__.py"]
    listed = [ROOT / path for path in kept.SOURCES["export"]]
    assert modules
    assert [file for file in modules if not any(map(file.is_relative_to, listed))] == []
