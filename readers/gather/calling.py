"""Calls the compiled gather, and decides when it should first ask the disk for its pages."""

import ctypes
import functools
import os
from collections.abc import Iterable, Sequence

import numpy as np

from ...format import ShardsetError, system
from ...format.dtypes import Array, Ints
from ...format.read.column import Column
from ...format.read.files import unreadable
from ...format.read.remote_column import RemoteColumn
from ...format.spec.pages import PAGE
from ..threads import Work
from . import kernel
from .checking import DAMAGED

Job = Sequence[int]  # as kernel.py lays it out

_QUIET_CALLS, _QUIET_SPANS = 4, 256
_WARM_UP_SHARE = 0.02
_WARM_UP_BLOCK = 2**15  # near a disk's bandwidth, yet such a request takes only about twice as long as one for a page
_HELPERS_SHARE = 0.45  # a little under half, since it starts later


class Gather:
    """Reads some columns.

    A fault on an uncached page reads far more than a short span needs, and one span at a time. Advice reads exactly
    what a batch needs, all at once, but costs a system call a span. So advice is on until reads stop reaching the
    disk, and comes back when they do again. Data that fits in RAM will all be read in the end: once the job has
    proved to be more than a glance, short spans are asked for in larger blocks.
    """

    def __init__(self, columns: Iterable[Column]) -> None:
        self.columns = list(dict.fromkeys(columns))
        self.remote = [column for column in self.columns if isinstance(column, RemoteColumn)]
        self._quiet_calls = self._quiet_spans = self._from_disk = 0
        self._block = PAGE
        self._size: int | None = None
        for column in self.columns:
            column.make_marks()

    def absent(self) -> list[RemoteColumn]:
        """The columns that have to be fetched, at least in part."""
        return [column for column in self.remote if not column.all_open]

    def run(self, jobs: Sequence[Job], scattered: bool = True, only: Column | None = None) -> None:
        """Spans that are not `scattered` are left to the kernel's read-ahead. `only` is the column, if there is one."""
        doubtful = self._quiet_calls < _QUIET_CALLS or self._quiet_spans < _QUIET_SPANS
        before = system.bytes_from_disk()
        failure, table, element = kernel.gather(
            np.array(jobs, np.int64), system.file_calls(), self._block if scattered and doubtful else 0
        )
        if failure:
            raise _error(self.columns if only is None else [only], failure, table, element)
        if read := system.bytes_from_disk() - before:
            self._note_disk(read)
        elif doubtful:
            self._quiet_calls += 1
            self._quiet_spans += sum(job[kernel.TO] - job[kernel.FROM] for job in jobs)

    def run_shared(self, jobs: Sequence[Job], places: Sequence[Ints], scattered: bool, memory: object) -> None:
        """Give a share of each job to a thread that lasts only for this call. `places` holds each job's span places.

        An interrupt may end the wait for that thread, so it holds on to the `memory` that the jobs point to.
        """
        theirs, ours = [list(job) for job in jobs], [list(job) for job in jobs]
        for job, front, back, at in zip(jobs, theirs, ours, places, strict=True):
            cut = job[kernel.FROM] + int((job[kernel.TO] - job[kernel.FROM]) * _HELPERS_SHARE)
            row = min(max(int(at[cut]), 0), job[kernel.END]) if cut < job[kernel.TO] else job[kernel.END]
            front[kernel.TO], front[kernel.END] = back[kernel.FROM], back[kernel.BEGIN] = cut, row
        helper = Work(functools.partial(self._run_holding, theirs, scattered, memory))
        helper.start()
        self.run(ours, scattered)
        helper.run(Exception)
        helper.result()

    def _run_holding(self, jobs: Sequence[Job], scattered: bool, memory: object) -> None:
        self.run(jobs, scattered)

    def take(self, column: Column, positions: Ints, width: int) -> Array:
        """`width` elements at each position, as an array [positions, width]. This is how the index is read."""
        count = len(positions)
        if not column.all_open and isinstance(column, RemoteColumn):
            column.keep(positions, positions + width)
            if not column.are_open(positions, positions + width).all():
                return column.take(positions, width)
        column.prepare(positions, width, 1)
        out = np.empty((count, width), column.dtype)
        spans = span_table(column.address, positions, width, np.arange(0, count * width, width))
        job = [address_of(spans), count, 0, count, address_of(out), 0, count * width, 1, out.itemsize, 0, 0]
        self.run([job], is_scattered(positions, width), column)
        return out

    def _note_disk(self, count: int) -> None:
        self._quiet_calls = self._quiet_spans = 0
        if self._size is None:
            self._size = sum(shard.size for column in self.columns for shard in column.shards)
        before, self._from_disk = self._from_disk, self._from_disk + count
        if before <= _WARM_UP_SHARE * self._size < self._from_disk and self._size < 0.8 * system.cache_room():
            self._block = _WARM_UP_BLOCK
        elif self._from_disk > 1.5 * self._size:  # pages are being evicted after all
            self._block = PAGE


def load_kernel() -> None:
    """The first call takes a while, which is best spent before waiting for something else."""
    kernel.gather(np.zeros((0, kernel.JOB_SIZE), np.int64), system.file_calls(), 0)


def _error(columns: Sequence[Column], failure: int, table: int, element: int) -> ShardsetError:
    if failure == DAMAGED:
        return next(column for column in columns if column.address == table).damage_at(element)
    if failure == kernel.OUT_OF_BOUNDS:
        first, *others = dict.fromkeys(column.root for column in columns)
        found = "its index" + "".join(f", or that of {other}," for other in others)
        return ShardsetError(f"{found} points outside the data. Run `shardset validate`.", first)
    return unreadable(os.fsdecode(ctypes.string_at(failure)))


def address_of(array: Array) -> int:
    """`array.ctypes.data` in a third of the time."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if array.size else 0


def span_table(source: Ints | int, start: Ints | int, count: Ints | int, at: Ints) -> Ints:
    table = np.empty((4, len(at)), np.int64)
    table[0], table[1], table[2], table[3] = source, start, count, at
    return table


def is_scattered(numbers: Ints, reach: int = 1) -> bool:
    """Whether some numbers are far from being one rising run, judged by their ends."""
    return len(numbers) > 1 and not 0 <= numbers.item(-1) - numbers.item(0) <= 2 * reach * len(numbers)
