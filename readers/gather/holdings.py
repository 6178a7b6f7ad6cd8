"""Ranges of columns in a bucket, fetched into memory, and shown to the gather as the shards of a table."""

import math
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Array, Ints
from ...format.read.column import ENTRY, FIRST, PLACE, WIDTH
from ...format.read.remote_column import Extent, RemoteColumn
from ...format.remote.pending import Patience, forever
from .calling import load_kernel

_NEAR = 2**14  # a gap of so many bytes costs less to fetch than a request does


class Ranges(NamedTuple):
    """Runs of a column's elements, none of them empty."""

    starts: Ints
    stops: Ints

    def where(self, which: Array) -> "Ranges":
        return Ranges(self.starts[which], self.stops[which])

    def merged(self, gap: float) -> list[tuple[int, int]]:
        if not len(self.starts):
            return []
        order = self.starts.argsort()
        starts, stops = self.starts[order], np.maximum.accumulate(self.stops[order])
        ends = np.flatnonzero(starts[1:] - stops[:-1] > gap)
        return list(zip(starts[np.append(0, ends + 1)].tolist(), stops[np.append(ends, -1)].tolist(), strict=True))


Wanted = dict[RemoteColumn, Ranges]


def requests_for(column: RemoteColumn, ranges: Ranges) -> list[tuple[int, int]]:
    """What to fetch for those of some ranges that are not on disk."""
    if column.remote.cache is not None:
        ranges = ranges.where(~column.are_open(*ranges))
    return ranges.merged(_NEAR / column.width)


class Cover:
    """Some extents in order, each cut to what the earlier ones lack."""

    def __init__(self, extents: list[Extent]) -> None:
        starts, stops = (np.array(ends, np.int64) for ends in ([e.start for e in extents], [e.stop for e in extents]))
        order = np.lexsort((-stops, starts))
        reached = np.maximum.accumulate(np.append(0, stops[order]))[:-1]
        useful = stops[order] > reached
        order, reached = order[useful], reached[useful]
        self.extents = [extents[number] for number in order.tolist()]
        self.starts, self.stops = np.maximum(starts[order], reached), stops[order]
        self._skipped = self.starts - starts[order]

    def split(self, ranges: Ranges) -> tuple[list[Extent], Ranges]:
        """The extents that hold some of the ranges in full, and the other ranges."""
        if not (count := len(self.extents)):
            return [], ranges
        first = self.stops.searchsorted(ranges.starts, "right").clip(max=count - 1)
        last = self.stops.searchsorted(ranges.stops).clip(max=count - 1)
        gaps = np.cumsum(self.starts > np.append(0, self.stops[:-1]))
        held = (self.starts[first] <= ranges.starts) & (ranges.stops <= self.stops[last]) & (gaps[first] == gaps[last])
        depth = np.bincount(first[held], minlength=count + 1) - np.bincount(last[held] + 1, minlength=count + 1)
        return [self.extents[number] for number in np.flatnonzero(depth.cumsum()).tolist()], ranges.where(~held)

    def table(self, size: int, patience: Patience) -> Ints:
        """A `Column.table` whose every other shard is a gap, which the gather refuses to read."""
        places = np.array([extent.place(patience) for extent in self.extents], np.int64).reshape(-1, 2)
        table = np.zeros((2 * len(places) + 3, ENTRY), np.int64)
        table[0, :2], table[-1, FIRST] = (2 * len(places) + 1, size), size
        held, gaps = table[2:-1:2], table[3:-1:2]
        held[:, FIRST], held[:, WIDTH], gaps[:, FIRST] = self.starts, places[:, 0], self.stops
        held[:, PLACE] = places[:, 1] + self._skipped * abs(places[:, 0])
        return table


class Fetched:
    """The extents that some batches need. Their memory lasts for as long as this does."""

    def __init__(self, extents: dict[RemoteColumn, list[Extent]], patience: Patience = forever) -> None:
        self._extents, self._patience = extents, patience
        self._columns = {column.address: column for column, some in extents.items() if some}
        self._tables: dict[RemoteColumn, Ints] = {}

    def redirect(self, sources: Ints, starts: Ints, stops: Ints) -> None:
        """Wait for the extents, and make them the source of the spans that are not on disk."""
        for column in (self._columns[source] for source in np.unique(sources).tolist() if source in self._columns):
            if column not in self._tables:
                load_kernel()
                self._tables[column] = Cover(self._extents[column]).table(len(column), self._patience)
            own = sources == column.address
            if column.remote.cache is not None:
                own &= ~column.are_open(starts, stops)
            sources[own] = self._tables[column].ctypes.data


class Holdings:
    """The extents that are kept for later batches, each until some moment of the run. They take `size` bytes."""

    def __init__(self) -> None:
        self._held: dict[RemoteColumn, dict[Extent, float]] = {}
        self.size = 0

    def hold(self, column: RemoteColumn, extents: list[Extent], until: float = math.inf) -> None:
        self._held.setdefault(column, {}).update(dict.fromkeys(extents, until))
        self.size += sum(extent.size for extent in extents)

    def release(self, moment: float) -> None:
        """Those that are kept until then, or less."""
        for held in self._held.values():
            for extent in [extent for extent, until in held.items() if until <= moment]:
                del held[extent]
                self.size -= extent.size

    def split(self, column: RemoteColumn, ranges: Ranges) -> tuple[list[Extent], Ranges]:
        held = self._held.get(column)
        return Cover(list(held)).split(ranges) if held else ([], ranges)


def request(column: RemoteColumn, runs: list[tuple[int, int]]) -> list[Extent]:
    return [extent for start, stop in runs for extent in column.request(start, stop)]


def fetch_now(wanted: Wanted) -> Fetched:
    for column, ranges in wanted.items():
        column.keep(*ranges)
    return Fetched({column: request(column, requests_for(column, ranges)) for column, ranges in wanted.items()})
