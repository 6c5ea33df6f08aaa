"""The public Python names, and whether a call that fitted one signature fits another."""

import dataclasses
import inspect
from importlib import import_module
from typing import get_args, get_type_hints

PUBLIC_MODULES = [
    "octavo.client",
    "octavo.local",
    "octavo.proto.v1.inference_pb2",
    "octavo.proto.v1.inference_pb2_grpc",
]
# None cuts nothing either, unless the server is started with a flag that earlier ones lacked.
_NEW_DEFAULTS = {("truncate", "None")}
_PROTOCOLS = {"__init__", "__enter__", "__exit__", "__aenter__", "__aexit__"}


def public_names():
    found = {}
    for path in PUBLIC_MODULES:
        module = import_module(path)
        own = [n for n, v in vars(module).items() if n[0] != "_" and not inspect.ismodule(v)]
        for name in getattr(module, "__all__", None) or own:
            if "version" in name.lower():  # the generated stubs' check of their runtime
                continue
            value, found[f"{path}.{name}"] = getattr(module, name), None
            if "proto" not in path:  # buf guards the members of the stubs
                found |= {f"{path}.{name}{key}": item for key, item in _members(value).items()}
    return found


def _members(value):
    if inspect.isfunction(value):
        return {"": _signature(value)}
    found = {
        f".{name}": _signature(member) if inspect.isfunction(member) else None
        for name, member in inspect.getmembers(value)
        if name[0] != "_" or (name in _PROTOCOLS and inspect.isfunction(member))
    }
    if dataclasses.is_dataclass(value):
        found |= {f".{field.name}": None for field in dataclasses.fields(value)}
    return found


def _signature(function):
    """`**options` counts as the keywords that its type names."""
    positional, defaults = [], {}
    for name, each in inspect.signature(function).parameters.items():
        if each.kind is each.VAR_KEYWORD:
            (options,) = get_args(get_type_hints(function)[name])
            defaults |= dict.fromkeys(get_type_hints(options), "None")
        elif each.kind is not each.VAR_POSITIONAL:
            defaults[name] = "required" if each.default is each.empty else repr(each.default)
            positional += [name] * (each.kind is not each.KEYWORD_ONLY)
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return {"async": is_async, "positional": positional, "parameters": defaults}


def breaks(recorded, today):
    if today["async"] != recorded["async"]:
        yield "changed between blocking and async"
    if today["positional"][: len(recorded["positional"])] != recorded["positional"]:
        yield f"no longer starts with {recorded['positional']}"
    before, now = recorded["parameters"], today["parameters"]
    for name, default in before.items():
        if name not in now:
            yield f"lost {name}"
        elif default not in ("required", now[name]) and (name, now[name]) not in _NEW_DEFAULTS:
            yield f"changed the default of {name} from {default} to {now[name]}"
    yield from (f"now requires {n}" for n in now if n not in before and now[n] == "required")
