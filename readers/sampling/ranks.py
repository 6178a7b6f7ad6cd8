"""This process's place in a distributed job."""

import json
import os
from contextlib import suppress
from typing import Any

import torch.distributed as dist

from ...format import UsageError, system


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


def first_announced(value: Any) -> Any:
    """Announce this rank's next distinct JSON value, and return that of the rank which got so far first.

    It goes through the job's key-value store, since a collective would hang where only some ranks take part.
    """
    text, store = json.dumps(value), dist.distributed_c10d._get_default_store()
    job = f"shardset/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"  # torchrun keeps the store when it restarts ranks
    turns = f"{job}/rank {dist.get_rank()}"
    with suppress(dist.DistError):  # rank 0 may have finished, and taken the store with it
        turn = store.add(f"{turns}/{text}", 0) or store.add(f"{turns}/{text}", store.add(turns, 1))
        return json.loads(store.compare_set(f"{job}/turn {turn}", "", text))
    return value


def own_cpus() -> int:
    """This process's share of the CPUs, which the ranks on a node divide among them."""
    return max(1, system.usable_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
