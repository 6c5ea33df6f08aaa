"""Decides how many replicas each model has, and their devices and cores."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from octavo.engine.backends.cgroups import memory_limit
from octavo.engine.backends.cores import physical_cores, usable_cores
from octavo.model.manifest import WEIGHTS_FILE, Manifest
from octavo.server.errors import StartError
from octavo.server.settings import Settings

# A step's threads wait for each other at every node, so many cores do more as several engines.
_CORES_A_REPLICA = 8
_MEMORY_A_REPLICA = 2**30  # beside any weights


@dataclass(frozen=True)
class Placement:
    """Of one host."""

    models: Sequence[str]
    device: str
    has_process: bool
    threads: int | None = None
    cpus: frozenset[int] = frozenset()  # that it is held to, if any


def place(manifests: Mapping[str, Manifest], settings: Settings) -> list[Placement]:
    on_cpu = [name for name, each in manifests.items() if each.device == "cpu"]
    on_gpu = [name for name in manifests if name not in on_cpu]
    # A GPU would stand idle whenever the event loop held the GIL, so it always has a process.
    placements = [Placement(on_gpu, device, True, 1) for device in settings.devices if on_gpu]
    if on_gpu and settings.replicas not in (None, len(placements)):
        raise StartError(
            f"--replicas is {settings.replicas}, and a GPU has one replica. Leave it out, and "
            "name the GPUs: --device cuda:0,cuda:1."
        )
    if on_cpu:
        count = settings.replicas or _default_count([manifests[name] for name in on_cpu], settings)
        if count == 1:
            placements.append(Placement(on_cpu, "cpu", bool(settings.replicas), settings.threads))
        else:
            placements += [
                Placement(on_cpu, "cpu", True, *own) for own in _share_cores(count, settings)
            ]
    return placements


def unshared_bytes(manifest: Manifest) -> int:
    """At most. ONNX Runtime packs each fp32 matrix into memory of the process's own.

    Unpacked, a row's sum would depend on the size of its batch.
    """
    has_fp32 = manifest.precision == "fp32" or manifest.wide_layers
    return manifest.file_sizes.get(WEIGHTS_FILE, 0) if has_fp32 else 0


def _default_count(manifests: Sequence[Manifest], settings: Settings) -> int:
    if settings.threads:  # which then says how many cores to use in all
        return 1
    spare = memory_limit() - sum(each.file_sizes.get(WEIGHTS_FILE, 0) for each in manifests)
    affordable = spare // (_MEMORY_A_REPLICA + sum(map(unshared_bytes, manifests)))
    return max(1, min(usable_cores() // _CORES_A_REPLICA, affordable))


def _share_cores(count: int, settings: Settings) -> list[tuple[int, frozenset[int]]]:
    """Each one's threads, and a run of neighbouring cores if there are enough to go round."""
    cores, usable = physical_cores() if hasattr(os, "sched_setaffinity") else [], usable_cores()
    shares = []
    for number in range(count):
        threads = settings.threads or max(
            1, (number + 1) * usable // count - number * usable // count
        )
        own = cores[number * len(cores) // count : (number + 1) * len(cores) // count]
        shares.append((threads, own))
    if any(threads > len(own) for threads, own in shares):
        return [(threads, frozenset()) for threads, _ in shares]
    return [(threads, frozenset().union(*own)) for threads, own in shares]
