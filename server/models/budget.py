"""Counts what the server needs of its memory limit, and gives the CPU's caches what is left."""

import logging
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from octavo.engine.backend import Limits
from octavo.engine.backends.cgroups import memory_limit
from octavo.model.manifest import WEIGHTS_FILE, Manifest
from octavo.server.models.heap import anonymous_bytes
from octavo.server.models.placement import Placement, unshared_bytes
from octavo.server.settings import Settings

logger = logging.getLogger(__name__)

_MIB = 2**20
_MOST_CACHE = 2048 * _MIB
_USEFUL_CACHE = 48 * _MIB  # for one model, so that short requests still run in batches
_LEAST_CACHE = 16 * _MIB
_CODE = 64 * _MIB  # the libraries' pages, which are not anonymous
_TEMPLATE_PROCESS, _MAPS_PROCESS = 24 * _MIB, 64 * _MIB
_REPLICA_PROCESS, _REPLICA_MODEL = 80 * _MIB, 64 * _MIB  # the second for its tokenizer and graphs
_TOKENIZING = 96 * _MIB
_ACTIVATIONS = 48 * _MIB
_COPIES = 4  # of a request, while it is parsed


def intake_bytes(settings: Settings) -> int:
    """What may be arriving at once. A lower figure refuses nothing, and slows large requests."""
    return min(settings.max_queue_bytes, memory_limit() // 32)


class CacheShare(NamedTuple):
    """In bytes."""

    budget: int
    size: int  # more only where a request that runs alone needs it, so that none is refused


def cpu_cache_shares(
    manifests: Mapping[str, Manifest], settings: Settings, placements: Sequence[Placement]
) -> dict[str, CacheShare]:
    """For each replica of a model that has a cache on the CPU."""
    cached = {name: m for name, m in manifests.items() if m.cache and m.device == "cpu"}
    replicas = max(1, sum(each.device == "cpu" for each in placements))
    limit, uses = memory_limit(), _uses(list(manifests.values()), settings, replicas)
    if own := [each.models for each in placements if each.has_process]:
        models = (_REPLICA_MODEL + unshared_bytes(manifests[name]) for name in chain(*own))
        uses["replicas"] = len(own) * _REPLICA_PROCESS + sum(models)
    most = (settings.kv_cache_size or _MOST_CACHE) // max(1, len(cached))
    shares = dict.fromkeys(cached, most // replicas)
    if not settings.kv_cache_size:
        # A whole context comes before the reserves, which only a rare load fills.
        certain = uses["weights"] + uses["process"] + uses["steps"] + uses.get("replicas", 0)
        needs = {n: min(most, max(_USEFUL_CACHE, _longest_request(m))) for n, m in cached.items()}
        for name, need in _capped(needs, (limit - certain) // replicas).items():
            needs[name] = min(most, max(need, _LEAST_CACHE))
        spare = (limit - sum(uses.values())) // replicas - sum(needs.values())
        extra = _capped({name: most - need for name, need in needs.items()}, spare)
        shares = {name: needs[name] + extra[name] for name in cached}
    elif settings.replicas:  # replicas that no one asked for must refuse nothing that one took
        most //= replicas
    _report(limit, uses | {"cache": replicas * sum(shares.values())}, settings)
    return {name: CacheShare(budget, most) for name, budget in shares.items()}


def _uses(manifests: list[Manifest], settings: Settings, replicas: int) -> dict[str, int]:
    on_cpu = [each for each in manifests if each.device == "cpu"]
    logits = [4 * Limits().rows * each.vocabulary_size * bool(each.cache) for each in on_cpu]
    return {
        "weights": sum(each.file_sizes.get(WEIGHTS_FILE, 0) for each in on_cpu),
        "process": _CODE + anonymous_bytes(),
        "steps": replicas * (max(logits, default=0) + _ACTIVATIONS),
        "worker processes": sum(
            _TEMPLATE_PROCESS * bool(each.chat_template)
            + _MAPS_PROCESS * bool(each.attention) * (1 + bool(each.languages))
            for each in manifests
        ),
        "tokenizing": _TOKENIZING,
        "queues": len(manifests) * settings.max_queue_bytes,
        "receiving": _COPIES * intake_bytes(settings),
    }


def _longest_request(manifest: Manifest) -> int:
    """The bytes of a whole context, with the model's own number of beams."""
    pages_for = Limits(manifest.layout.page_size).pages_for
    targets = manifest.generation.num_beams * (pages_for(manifest.context_length) + 1)
    return (pages_for(manifest.max_source_tokens) + targets) * manifest.layout.page_bytes


def _capped(wanted: Mapping[str, int], total: int) -> dict[str, int]:
    """Equal shares of the total, where those who want less leave the rest to the others."""
    given: dict[str, int] = {}
    for name in sorted(wanted, key=wanted.__getitem__):
        share = max(0, total - sum(given.values())) // (len(wanted) - len(given))
        given[name] = min(wanted[name], share)
    return given


def _report(limit: int, uses: Mapping[str, int], settings: Settings) -> None:
    parts = ", ".join(f"{name} {size // _MIB}" for name, size in uses.items())
    logger.info("Memory budget, of %d MiB: %s", limit // _MIB, parts)
    if (total := sum(uses.values())) > limit:
        logger.warning(
            "At its fullest the server may need %d MiB, and the limit is %d. Raise the limit, "
            "lower %s--max-queue-bytes, or serve fewer models.",
            total // _MIB,
            limit // _MIB,
            "--kv-cache-size or " if settings.kv_cache_size else "",
        )
