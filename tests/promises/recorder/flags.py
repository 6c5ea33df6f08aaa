"""Tries every flag, choice and variable of the release, and notes the values that each sets."""

import re
from contextlib import redirect_stderr
from io import StringIO

from .. import internals
from ..comparing import plain

# The least that each command takes.
_REQUIRED = {
    "export": ["model", "-o", "folder"],
    "attention": ["text", "-o", "file"],
    "train": ["file", "-o", "folder"],
}
_SAMPLES = ["24", "0.25", "300", "cuda:1"]  # the first that a flag takes is used
_ALSO = {"--kv-cache-size": ["1GiB"], "--max-queue-bytes": ["1MB"], "--input-tokens": ["8-16"]}
_CLIENT_VARIABLES = {"OCTAVO_SERVER": "127.0.0.1:1", "OCTAVO_API_KEY": "key"}
_TESTED_ELSEWHERE = {"OCTAVO_CACHE_DIR"}


def _read(arguments, variables):
    return plain(internals.read_command(arguments, variables))


def _takes(arguments):
    try:
        with redirect_stderr(StringIO()):
            return bool(_read(arguments, {}))
    except (SystemExit, Exception):  # a refusal's class is private
        return False


def _uses(base, action):
    """Each way to write an argument."""
    if not action.option_strings:
        if action.nargs in ("?", "*"):
            yield ["one"] if action.nargs == "?" else ["one", "name=two"]
        return
    for flag in action.option_strings:
        count = action.nargs if isinstance(action.nargs, int) else 2 if action.nargs else 1
        if not count:
            yield [flag]
        elif action.choices:
            yield from ([flag, *[choice] * count] for choice in action.choices)
        else:
            use = next(u for x in _SAMPLES if _takes(base + (u := [flag, *[x] * count])))
            yield use * 2 if type(action).__name__ == "_AppendAction" else use
            yield from ([flag, value] for value in _ALSO.get(flag, ()))


def _variables(command, uses):
    if command == "serve":
        yield {"OCTAVO_MODELS": "one name=two"}
        for variable, flag in internals.server_variables().items():
            for first, *rest in uses:
                if first == flag:
                    yield {variable: rest[0] if rest else "true"}
                elif first == f"--no-{flag[2:]}":
                    yield {variable: "false"}
    elif any(use[0] == "--server" for use in uses):
        yield from ({name: value} for name, value in _CLIENT_VARIABLES.items())


def record_flags(release, site):
    commands, tried = {}, set(_TESTED_ELSEWHERE)
    for command, parser in internals.command_parsers().items():
        base = [command, *_REQUIRED.get(command, ())]
        defaults = _read(base, {})
        actions = [action for action in parser._actions if action.dest != "help"]
        uses = [use for action in actions for use in _uses(base, action)]
        cases = [(use, {}) for use in uses] + [([], each) for each in _variables(command, uses)]
        commands[command] = {"base": base, "defaults": defaults, "cases": []}
        for arguments, variables in cases:
            values = _read(base + arguments, variables)
            sets = {name: value for name, value in values.items() if value != defaults[name]}
            case = {"arguments": arguments, "variables": variables, "sets": sets}
            commands[command]["cases"].append(case)
            tried |= variables.keys()
    code = "".join(path.read_text("utf-8") for path in (site / "octavo").rglob("*.py"))
    missing = {*re.findall(r"OCTAVO_[A-Z]\w+", code), *internals.server_variables()} - tried
    assert not missing, f"Add {missing} to flags.py"
    release.write("flags", commands)
