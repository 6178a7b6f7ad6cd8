"""Remembers which pages have been checked, with a byte for each, in memory that is bounded for the whole process.

A mark is only ever set, by one store of one byte, so threads and forked processes share marks without a lock.
"""

import itertools
import mmap
import weakref

from ..spec.manifest import Shards
from ..spec.pages import page_count

MarkBytes = bytearray | mmap.mmap

_BUDGET = 2**28  # a column takes at most half of what is left, so that a huge one leaves room for the others
_SMALL = 2**14  # fewer pages take a worker milliseconds to check again, so they are not worth a map
_in_use: dict[int, int] = {}


class Marks:
    """The marks of one column. Those of a large one are shared with forks, so workers' checks outlast their epoch."""

    def __init__(self, shards: Shards) -> None:
        self._firsts = [0, *itertools.accumulate([page_count(shard.size) for shard in shards])]
        size = min(self._firsts[-1], max(_SMALL, (_BUDGET - sum(_in_use.values())) // 2))
        self._memory: MarkBytes = bytearray(size) if size <= _SMALL else _shared(size)

    def of(self, number: int) -> tuple[MarkBytes | None, int]:
        """The memory that has a shard's marks, and its first. With no room for them, each read has to check anew."""
        return (self._memory, self._firsts[number]) if self._firsts[number + 1] <= len(self._memory) else (None, 0)


def _shared(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size)
    _in_use[id(memory)] = size
    weakref.finalize(memory, _in_use.pop, id(memory))
    return memory
