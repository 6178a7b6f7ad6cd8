"""Cuts large work and groups small work, so that tasks, and with them shards, are of a similar size."""

import itertools
from collections.abc import Callable, Iterable
from typing import TypeVar

from ...format.write.shards import SHARD_SIZE

TASKS_WANTED = 32
T = TypeVar("T")


def default_task_size(total: int, least: int, shard_size: int) -> int:
    """It does not depend on the workers, so neither does the result."""
    return min(max(total // TASKS_WANTED, least), max(shard_size, SHARD_SIZE))


def ranges(count: int, size: int, task_size: int) -> list[tuple[int, int]]:
    """Even runs of `count` entries that take `size` bytes in all."""
    cuts = max(1, min(count, round(size / task_size)))
    return list(itertools.pairwise(count * cut // cuts for cut in range(cuts + 1)))


def grouped(work: Iterable[T], size_of: Callable[[T], int], task_size: int) -> list[list[T]]:
    groups: list[list[T]] = []
    room = 0
    for each in work:
        if not groups or size_of(each) > 2 * room:
            groups.append([])
            room = task_size
        groups[-1].append(each)
        room -= size_of(each)
    return groups
