"""A column: one long array cut into files. This class owns the shard lookup, the maps and pread."""

import bisect
import itertools
import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from .. import system
from ..dtypes import DTYPES, Array, DType, Ints
from ..errors import Violation
from ..spec.header import data_start, open_listed
from ..spec.manifest import Shards

IO = Literal["mmap", "pread"]

# The layout of Column.table. Row 0 is (shards, elements). Row 1 + s describes shard s, and a last row closes the list.
FIRST = 0  # the number of the shard's first element
WIDTH = 1  # bytes an element, negative for signed integers; 0 until the shard is open
PLACE = 2  # where its data starts: an address if it is mapped, else a position in the file
PATH = 3  # the address of its path as a C string, or 0 if it is mapped


class _OpenShard:
    """A shard whose header has been checked. It has a view if it is mapped."""

    def __init__(self, path: str, start: int, view: Array | None) -> None:
        self.path, self.start, self.view = np.frombuffer(os.fsencode(path) + b"\0", np.uint8), start, view


_mapped: "weakref.WeakSet[_OpenShard]" = weakref.WeakSet()


class Column:
    """Opens each shard on first use, and keeps no descriptor. Threads may share it; it takes no lock, so forks may."""

    def __init__(self, root: Path, dtype: DType, shards: Shards, io: IO) -> None:
        self.root, self.dtype, self.shards, self.io = root, dtype, shards, io
        self._firsts = [0, *itertools.accumulate([shard.count for shard in shards])]
        self._open: dict[int, _OpenShard] = {}
        self._views: list[Array | None] = [None] * len(shards)  # of those that are mapped
        self.all_open = self._warming = False
        self.table = np.zeros((len(shards) + 2, 4), np.int64)
        self.table[0, :2] = len(shards), len(self)
        self.table[1:, FIRST] = self._firsts
        self.address: int = self.table.ctypes.data

    def __reduce__(self) -> tuple[type["Column"], tuple[Path, DType, Shards, IO]]:
        return Column, (self.root, self.dtype, self.shards, self.io)

    def __len__(self) -> int:
        return self._firsts[-1]

    def file_at(self, position: int) -> Path:
        """The file that holds an element, for messages."""
        return self.root / self.shards[min(bisect.bisect_right(self._firsts, position), len(self.shards)) - 1].path

    def read(self, start: int, stop: int) -> Array:
        """A copy of elements `start` to `stop`, in the column's dtype."""
        elements = self.borrow(start, stop)
        return elements.astype(self.dtype, copy=not elements.flags.writeable)

    def borrow(self, start: int, stop: int) -> Array:
        """The same elements with no needless copy: in any dtype that holds them, and perhaps a view of a map."""
        firsts = self._firsts
        if not 0 <= start <= stop <= firsts[-1]:
            raise IndexError(f"{self.root}: elements {start:,} to {stop:,} are outside a column of {len(self):,}.")
        if start == stop:
            return np.empty(0, self.dtype)
        first = bisect.bisect_right(firsts, start) - 1
        if stop <= firsts[first + 1]:
            origin, view = firsts[first], self._views[first]
            return (
                self._slice(first, start - origin, stop - origin)
                if view is None
                else view[start - origin : stop - origin]
            )
        # The manifest's counts are believed, and memory is taken for them, only once the files have confirmed them.
        numbers = [n for n in range(first, bisect.bisect_left(firsts, stop)) if self.shards[n].count and self._shard(n)]
        out = np.empty(stop - start, self.dtype)
        for number in numbers:
            begin, end = max(start, firsts[number]), min(stop, firsts[number + 1])
            out[begin - start : end - start] = self._slice(number, begin - firsts[number], end - firsts[number])
        return out

    def prepare(self, starts: Ints, counts: Ints | int, row: int) -> None:
        """Open the shards under spans of rows, so that `table` describes them to compiled code."""
        if self.all_open or not len(self):
            return
        firsts, size = self.table[1:, FIRST], len(self.shards)
        real = np.broadcast_to(counts, starts.shape) > 0
        begins = np.searchsorted(firsts, starts[real] * row, "right").clip(1, size) - 1
        ends = np.searchsorted(firsts, (starts + counts)[real] * row, "left").clip(1, size)
        depth = np.cumsum(np.bincount(begins, minlength=size + 1) - np.bincount(ends, minlength=size + 1))
        for number in np.flatnonzero((depth[:-1] > 0) & (self.table[1:-1, WIDTH] == 0)).tolist():
            self._shard(number)
        self.all_open = bool(self.table[1:-1, WIDTH][np.diff(firsts) > 0].all())

    def set_warming(self, warming: bool) -> None:
        """Say whether the whole column is on its way into the page cache, which large faults are best at."""
        self._warming = warming
        for shard in list(self._open.values()):
            if shard.view is not None:
                system.fault_huge_pages(shard.view, warming)

    def _slice(self, number: int, start: int, stop: int) -> Array:
        shard = self._shard(number)
        if shard.view is not None:
            return shard.view[start:stop]
        out = np.empty(stop - start, DTYPES[self.shards[number].dtype])
        with open_listed(self.root, self.shards[number]) as file:
            file.seek(shard.start + start * out.itemsize)
            rest = out.view(np.uint8).data
            while rest:
                if not (count := file.readinto(rest)):
                    raise Violation("file-size", str(file.name), "was cut short while it was being read.")
                rest = rest[count:]
        return out

    def _shard(self, number: int) -> _OpenShard:
        if self.table[1 + number, WIDTH]:
            return self._open[number]
        entry = self.shards[number]
        dtype, view = DTYPES[entry.dtype], None
        with open_listed(self.root, entry) as file:
            start = data_start(file, entry)
            if self.io == "mmap" and len(_mapped) < system.map_budget():
                with suppress(OSError):  # some file systems allow few maps, or none
                    view = system.map_file(file, entry.size)[start:].view(dtype)
        # Of two threads that get here together, both go on with the first one's map.
        shard = self._open.setdefault(number, _OpenShard(str(file.name), start, view))
        row = self.table[1 + number]
        if shard.view is None:
            row[PLACE], row[PATH] = shard.start, shard.path.ctypes.data
        else:
            row[PLACE], self._views[number] = shard.view.ctypes.data, shard.view
            _mapped.add(shard)
            if self._warming:
                system.fault_huge_pages(shard.view, True)
        row[WIDTH] = -dtype.itemsize if dtype.kind == "i" else dtype.itemsize
        return shard
