"""Every part, with its time limit, what it needs, and its share of the machine."""

from functools import partial

from gpu_check import (
    cpu_replicas,
    models,
    page_sizes,
    parity,
    profiling,
    reloading,
    selection,
    serving,
    speech,
    speed,
    translation,
)
from gpu_check.machine import within_share
from gpu_check.runner import Part
from support.checkpoints import OTHER_FAMILIES, WHISPERS

_PRECISIONS = ("fp16", "bf16", "int4")
_GIB = {"t5-base": 10, "llama-1b": 18}  # for the model, its references and their largest steps
_STAND_IN_SLOWNESS = 4  # --tiny is for machines with few cores and no GPU


def all_parts(setup):
    """In the order in which they start: the longest chains first, and the timed parts last."""
    scale = _STAND_IN_SLOWNESS if setup.tiny else 1

    def shared(name, seconds, work, *arguments, needs=(), gib=1.5, threads=1, torch_gib=0):
        work = partial(within_share, setup, threads, torch_gib, partial(work, setup, *arguments))
        return Part(name, work, seconds * scale, needs, gib)

    def large(name, seconds, work, model, *arguments, needs=()):
        gib = 1.5 if setup.tiny else _GIB[model]
        share = {"gib": gib, "threads": 4, "torch_gib": _GIB[model]}
        return shared(name, seconds, work, model, *arguments, needs=needs, **share)

    def alone(name, seconds, work, *arguments, needs=()):
        return Part(name, partial(work, setup, *arguments), seconds * scale, needs, alone=True)

    parts, timed = [], []
    for model in reversed(models.LARGE):
        made = f"make:{model}:checkpoint"
        parts.append(large(made, 90, models.make_checkpoint, model))
        for precision in _PRECISIONS:
            arguments, name = (model, precision), f"make:{model}:{precision}"
            parts.append(shared(name, 120, models.make_bundle, *arguments, needs=(made,), gib=0))
            own = f"parity:{model}:{precision}"
            parts.append(large(own, 120, parity.check_large, *arguments, needs=(name,)))
        needs = (f"make:{model}:{setup.precision}",)
        parts.append(large(f"serving:{model}", 90, serving.check_large, model, needs=needs))
        timed.append(alone(f"speed:{model}", 270, speed.measure, model, needs=needs))
        timed.append(alone(f"profile:{model}", 90, profiling.profile, model, needs=needs))

    timed.append(alone("profile:page-sizes", 90, page_sizes.measure))
    needs = () if setup.t5_small else ("make:t5-base:checkpoint",)
    timed.append(alone("cpu-replicas", 240, cpu_replicas.measure, needs=needs))
    if setup.t5_small:
        parts.append(shared("make:t5-small", 120, translation.export, gib=0))
        parts.append(alone("t5-small", 90, translation.check, needs=("make:t5-small",)))
    else:
        parts.append(Part("t5-small", print, 0, skipped="--t5-small was not given"))
    parts.append(alone("reload", 90, reloading.check))
    for kind in selection.HEAD_SCALES:
        parts.append(shared(f"selection:{kind}", 90, selection.check, kind, gib=4))
    for model in ("t5", "llama", "llama-long", *OTHER_FAMILIES):
        parts.append(shared(f"parity:{model}", 90, parity.check_tiny, model))
    for model in WHISPERS:
        parts.append(shared(f"speech:{model}", 90, speech.check, model))
    for model in ("t5", "llama"):
        parts.append(shared(f"serving:{model}", 90, serving.check_tiny, model, gib=6))
    return parts + timed


def choose(parts, names):
    """Those that are named, in whole or up to a colon, and those that they need."""
    chosen = set() if names else {p.name for p in parts if not p.name.startswith("profile:")}
    for name in names:
        found = {part.name for part in parts if f"{part.name}:".startswith(f"{name.rstrip(':')}:")}
        if not found:
            raise LookupError(f"no part is called {name}: see --list")
        chosen |= found
    for part in reversed(parts):
        if part.name in chosen:
            chosen.update(part.needs)
    return [part for part in parts if part.name in chosen]
