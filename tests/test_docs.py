"""The examples in the docs run, and the commands and links in them exist."""

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from octavo.cli.main import make_parser
from octavo.server.settings import Settings
from support.checkpoints import MINILM, SMOL, T5_SMALL
from support.programs import ROOT, output_of
from support.servers import Server
from support.speech import LINES, WHISPER_TINY, encoded, spoken

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# The models that docs/models.md names come to 3 GB, so smaller ones of each task stand in.
STAND_INS = {"translate": T5_SMALL, "summarize": T5_SMALL, "chat": SMOL, "embed": MINILM}
TINY_STAND_INS = {
    "sentiment": "bert",
    "rerank": "roberta",
    "entities": "bert-tag",
    "questions": "bert-answer",
    "topics": "bart-nli",
    "masks": "xlm-roberta",
}
CALLS_A_SERVER = re.compile(
    r"(echo .*\| )?(octavo (generate|translate|transcribe|attention|batch|models)|curl) |echo .* > "
)


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)
    return [code.replace("\\\n", "") for language, code in found if language in languages]


def against(server, code):
    code = code.replace("127.0.0.1:50051", server.address)
    return code.replace("127.0.0.1:8000", server.http.removeprefix("http://"))


@pytest.fixture(scope="module")
def default_server(bundle):
    with Server(bundle(T5_SMALL, "auto"), "--http-api") as server:
        yield server


@pytest.fixture(scope="module")
def named_server(bundle):
    models = [f"{name}={bundle(model, 'auto')}" for name, model in STAND_INS.items()]
    models += [f"{name}={bundle(model)}" for name, model in TINY_STAND_INS.items()]
    with Server(*models, "--http-api") as server:
        yield server


def run_shell(page, server, folder):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"OCTAVO_SERVER": server.address, "PATH": path}
    assert shell_examples(page)
    for line in shell_examples(page):
        output_of("sh", "-c", against(server, line), cwd=folder, env=env, stdin=subprocess.DEVNULL)


def run_python(page, server, bundle, folder):
    code = against(server, "\n".join(blocks(page, "python")))
    kept = bundle(T5_SMALL, "auto")  # so that nothing is exported into the user's cache
    code = code.replace(f'LocalClient("{T5_SMALL}"', f'LocalClient("{kept}"')
    return output_of(sys.executable, "-c", code, cwd=folder)


def shell_examples(page):
    lines = [line for code in blocks(page, "sh") for line in code.splitlines()]
    return [line for line in lines if CALLS_A_SERVER.match(line)]


NAMING_MODELS = {"models.md": "Bergen", "migrating.md": "Bitte"}  # with a word that each prints
# Security's examples need certificates and keys, and test_security.py makes the same calls.
RUNNABLE = sorted(PAGES.keys() - {"security.md", "speech.md", *NAMING_MODELS})
SHELL_PAGES = [page for page in RUNNABLE if shell_examples(page)]
PYTHON_PAGES = [page for page in RUNNABLE if blocks(page, "python")]


def test_the_examples_are_found():
    """Pages with none get no case below, so a pattern that stopped matching would go unseen."""
    calling = {"api.md", "attention.md", "http.md", "translation.md"}
    assert calling <= set(SHELL_PAGES)
    assert calling | {"README.md", "guide.md"} <= set(PYTHON_PAGES)


def slow_if_it_needs_curl(page):
    needs_curl = any("curl " in line for line in shell_examples(page))
    return pytest.param(page, marks=[pytest.mark.slow] * needs_curl)


@pytest.mark.parametrize("page", [*map(slow_if_it_needs_curl, SHELL_PAGES)])
def test_the_shell_examples_run(default_server, page, tmp_path):
    run_shell(page, default_server, tmp_path)


@pytest.mark.parametrize("page", PYTHON_PAGES)
def test_the_python_examples_run(default_server, bundle, page, tmp_path):
    assert run_python(page, default_server, bundle, tmp_path)


@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize("page", NAMING_MODELS)
def test_the_examples_that_name_models_run(named_server, bundle, page, tmp_path):
    assert NAMING_MODELS[page] in run_python(page, named_server, bundle, tmp_path)


@pytest.mark.slow
def test_the_shell_examples_for_migrating_run(named_server, tmp_path):
    run_shell("migrating.md", named_server, tmp_path)


@pytest.mark.slow
def test_the_examples_for_speech_run(bundle, tmp_path):
    (tmp_path / "talk.mp3").write_bytes(encoded(spoken(LINES[1]), "mp3"))
    with Server(bundle(WHISPER_TINY, "auto"), "--http-api") as server:
        run_shell("speech.md", server, tmp_path)
        assert run_python("speech.md", server, bundle, tmp_path).count(LINES[1]) == 2
    assert LINES[1] in (tmp_path / "talk.srt").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for code in blocks(page, "sh", "text"):
        for command in re.findall(
            r"(?:^| )octavo ([a-z][^<\n]*)", code.replace("install octavo", ""), re.M
        ):
            make_parser().parse_args(shlex.split(command, comments=True))
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")
    ):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_flag_has_help_and_every_setting_is_documented():
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for parser in commands.choices.values():
        assert parser.format_help() and all(action.help for action in parser._actions)
    documented = PAGES["server.md"].read_text("utf-8").replace("--no-", "--")
    for name in Settings.model_fields.keys() - {"models"}:
        assert name.startswith("tls_") or f"`--{name.replace('_', '-')}`" in documented
