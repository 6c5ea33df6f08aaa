"""Decides how many replicas a model has, and their devices and cores."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from octavo.engine.backends.cgroups import memory_limit
from octavo.engine.backends.cores import physical_cores, usable_cores
from octavo.model.manifest import WEIGHTS_FILE, Manifest
from octavo.server.errors import StartError
from octavo.server.settings import ModelSettings

# A step's threads wait for each other at every node, so many cores do more as several engines.
_CORES_A_REPLICA = 8
_MEMORY_A_REPLICA = 2**30  # beside any weights


@dataclass(frozen=True)
class Placement:
    """Of one replica. Those of different models share a host if theirs are equal."""

    device: str
    has_process: bool
    threads: int | None = None
    cpus: frozenset[int] = frozenset()  # that it is held to, if any
    number: int = 0  # among its model's replicas on the CPU


def place(
    manifest: Manifest, own: ModelSettings, usual_count: int, threads: int | None
) -> list[Placement]:
    if manifest.device == "cpu":
        if (count := own.replicas or usual_count) == 1:
            return [Placement("cpu", bool(own.replicas), threads)]
        shares = enumerate(_share_cores(count, threads))
        return [Placement("cpu", True, *share, number) for number, share in shares]
    if own.replicas not in (None, len(own.devices)):
        raise StartError(
            f"--replicas is {own.replicas}, and a GPU has one replica. Leave it out, and "
            "name the GPUs: --device cuda:0,cuda:1."
        )
    # A GPU would stand idle whenever the event loop held the GIL, so it always has a process.
    return [Placement(f"cuda:{int(each.partition(':')[2] or 0)}", True, 1) for each in own.devices]


def unshared_bytes(manifest: Manifest) -> int:
    """At most. ONNX Runtime packs each fp32 matrix into memory of the process's own.

    Unpacked, a row's sum would depend on the size of its batch.
    """
    has_fp32 = manifest.precision == "fp32" or manifest.wide_layers
    return manifest.file_sizes.get(WEIGHTS_FILE, 0) if has_fp32 else 0


def usual_replicas(manifests: Sequence[Manifest], threads: int | None) -> int:
    """For these models on the CPU, where their settings give no number."""
    if threads:  # which then says how many cores to use in all
        return 1
    spare = memory_limit() - sum(each.file_sizes.get(WEIGHTS_FILE, 0) for each in manifests)
    affordable = spare // (_MEMORY_A_REPLICA + sum(map(unshared_bytes, manifests)))
    return max(1, min(usable_cores() // _CORES_A_REPLICA, affordable))


def _share_cores(count: int, given: int | None) -> list[tuple[int, frozenset[int]]]:
    """Each one's threads, and a run of neighbouring cores if there are enough to go round."""
    cores, usable = physical_cores() if hasattr(os, "sched_setaffinity") else [], usable_cores()
    shares = []
    for number in range(count):
        threads = given or max(1, (number + 1) * usable // count - number * usable // count)
        own = cores[number * len(cores) // count : (number + 1) * len(cores) // count]
        shares.append((threads, own))
    if any(threads > len(own) for threads, own in shares):
        return [(threads, frozenset()) for threads, _ in shares]
    return [(threads, frozenset().union(*own)) for threads, own in shares]
