import gc
import os
import shutil
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import pytest
from hypothesis import settings

from octavo.engine.backends.cpu.library import library_path
from support import kept
from support.servers import Server

pytest_plugins = ["support.workers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Containers often set this, and then every server and command compiles Octavo's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--text", type=Path, help="English lines for the tests marked `models`")
    parser.addoption("--reference", type=Path, help="those lines in German")
    parser.addoption("--documents", type=Path, help="the article of each of those lines")
    parser.addoption("--library", type=Path, help="another build of the operator library")


def pytest_sessionstart(session):
    if other := session.config.getoption("--library"):
        spec = ModuleSpec("octavo.engine.backends.cpu._kernels", None, origin=str(other.resolve()))
        sys.modules[spec.name] = module_from_spec(spec)
        assert library_path() == spec.origin
    if not library_path():
        pytest.exit("The operator library is not built: run `make dev`", returncode=1)
    kept.STORE.remove_unused()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that opens the browser is slow."""
    for item in items:
        if "page" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of PyTorch and transformers


@pytest.fixture(scope="session")
def checkpoint():
    return kept.checkpoint


@pytest.fixture(scope="session")
def bundle():
    return kept.bundle


@pytest.fixture(scope="session")
def server(bundle):
    """A real server with four real models at their default precision, and some tiny ones."""
    from support import checkpoints  # not at the top, where it would slow every start

    models = {
        "t5": bundle(checkpoints.T5_SMALL, "auto"),
        "smol": bundle(checkpoints.SMOL, "auto"),
        "embed": bundle(checkpoints.MINILM, "auto"),
        **{name: bundle(name) for name in ("bert", "bert-tag", "bert-answer", "roberta")},
        "whisper": bundle("openai/whisper-tiny", "auto"),
        "nli": bundle("bart-nli"),
        "masked": bundle("xlm-roberta"),
        "prompted": bundle("sentence-qwen3"),
        "tiny": bundle("llama"),
        "tiny-t5": bundle("t5"),
    }
    with Server(*(f"{name}={folder}" for name, folder in models.items()), "--http-api") as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture
def page():
    """A tab of a real browser. An error in a script fails the test."""
    from playwright.sync_api import sync_playwright

    browser = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert browser, "Install Chromium, or give a browser's path in CHROMIUM"
    errors = []
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=browser).new_page()
        tab.on("pageerror", errors.append)
        yield tab
    assert not errors
