"""This process's place in a distributed job."""

import functools
import hashlib
import json
import logging
import os
from typing import Any

import torch.distributed as dist

from ...format import UsageError, system

_MOST_ANNOUNCED = 2**20


def rank_and_world(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if dist.is_available() and dist.is_initialized() and rank is None and world_size is None:
        return dist.get_rank(), dist.get_world_size()
    if rank is not None and world_size is not None:
        return rank, world_size
    if (launched := int(os.environ.get("WORLD_SIZE", "1"))) > 1:
        raise UsageError(
            f"WORLD_SIZE is {launched}, but torch.distributed is not initialized, so every process would read the same "
            "data. Call init_process_group first, or pass rank= and world_size=."
        )
    return 0, 1


def first_announced(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Announce this rank's next distinct settings. Returns those of the rank that got so far first, and these.

    They go through the job's key-value store, since a collective would hang where only some ranks take part. That store
    drops the connection, which the job needs, on a long key or value. So keys hold a digest, and so do huge settings.
    """
    text = json.dumps(settings)
    digest = hashlib.sha256(text.encode()).hexdigest()[:32]
    if len(text) > _MOST_ANNOUNCED:
        text = json.dumps({"the digest of the settings": digest})
    job = f"shardset/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"  # torchrun keeps the store when it restarts ranks
    try:
        store, turns = dist.distributed_c10d._get_default_store(), f"{job}/rank {dist.get_rank()}"
        turn = store.add(f"{turns}/{digest}", 0) or store.add(f"{turns}/{digest}", store.add(turns, 1))
        return json.loads(store.compare_set(f"{job}/turn {turn}", "", text)), json.loads(text)
    except Exception as error:  # MPI has no store, and rank 0 may have finished and taken it along
        _warn_once(type(error).__name__)
        return settings, settings


@functools.cache
def _warn_once(cause: str) -> None:
    message = "The ranks can't compare their loaders' settings (%s). Give all of them the same reader and seed."
    logging.getLogger("shardset").warning(message, cause)


def own_cpus() -> int:
    """This process's share of the CPUs, which the ranks on a node divide among them."""
    return max(1, system.usable_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
