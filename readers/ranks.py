"""This process's place in a distributed job."""

import os

import torch.distributed as dist

from ..format import UsageError, system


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


def own_cpus() -> int:
    """This process's share of the CPUs, which the ranks on a node divide among them."""
    return max(1, system.usable_cpus() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))
