"""Gives every span its place in its batch. One pass of array arithmetic serves many batches."""

import itertools
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Ints, largest
from ..gather.calling import span_table
from ..gather.kernel import CONSTANT
from ..ragged import Sizes, expand, pick, spread
from .spans import Output, Spans


class Bounds:
    """Samples cut into batches: batch b has samples `bounds[b]` to `bounds[b + 1]`. Only a lone batch may be empty.

    What there is one of for each batch is an array, or a plain int if all agree, as a lone batch does.
    """

    def __init__(self, bounds: list[int]) -> None:
        self.bounds, self.samples, self.count = bounds, bounds[-1], len(bounds) - 1
        self.slot = np.arange(self.samples)  # of each sample, in its batch
        self.sizes: Sizes = self.samples
        if self.count > 1:
            self._starts, self.sizes = np.array(bounds[:-1]), np.diff(bounds)
            self.slot -= self.per_sample(self._starts)

    def per_sample(self, per_batch: Sizes) -> Sizes:
        return np.repeat(per_batch, self.sizes) if isinstance(per_batch, np.ndarray) else per_batch

    def longest(self, sizes: Sizes) -> Sizes:
        if not isinstance(sizes, np.ndarray):
            return sizes
        return np.maximum.reduceat(sizes, self._starts) if self.count > 1 else largest(sizes)

    def firsts(self, owner: Ints | None) -> list[int]:
        """Where each batch's spans begin, and the last one's end."""
        return self.bounds if owner is None else owner.searchsorted(self.bounds).tolist()

    def shapes(self, rooms: list[Sizes]) -> list[tuple[int, ...]]:
        if self.count == 1:
            return [(self.samples, *rooms)]  # type: ignore[arg-type]
        return list(zip(*(spread(axis, self.count).tolist() for axis in (self.sizes, *rooms)), strict=True))


class Placement(NamedTuple):
    """One key over some batches: the gather's spans, where each batch's spans begin, and each batch's shape."""

    table: Ints
    firsts: list[int]
    shapes: list[tuple[int, ...]]  # without the row's axes


def lay_out(output: Output, spans: Spans, batches: Bounds) -> Placement:
    return _padded(output, spans, batches) if output.form == "array" else _end_to_end(spans, batches)


def _padded(output: Output, spans: Spans, batches: Bounds) -> Placement:
    longest = [batches.longest(extent) for extent in spans.extent]
    rooms = output.padded(longest, None if spans.room is None else batches.longest(spans.room))
    if len(rooms) > 1:
        return _lines(output, spans, batches, rooms)
    at = batches.slot
    if rooms:
        room = batches.per_sample(rooms[0])
        at = at * room + (room - spans.extent[0]) if output.left else at * room
    if spans.owner is not None:
        at = at[spans.owner] + spans.offset
    elif isinstance(spans.offset, np.ndarray) or spans.offset:
        at = at + spans.offset
    return Placement(
        span_table(spans.source, spans.start, spans.count, at), batches.firsts(spans.owner), batches.shapes(rooms)
    )


def _lines(output: Output, spans: Spans, batches: Bounds, rooms: list[Sizes]) -> Placement:
    """Where several axes are padded, each line along the last of them becomes a span."""
    content, stored = spans.content or spans.extent, spans.stored or spans.extent
    owner, has_rows = np.arange(batches.samples), spread(spans.count, batches.samples) > 0
    at, within = batches.slot, np.zeros(batches.samples, np.int64)  # in the batch, and in the stored value
    for axis, room in enumerate(map(batches.per_sample, rooms)):
        if axis:
            parent, step = expand(pick(content[axis - 1], owner) * has_rows[owner])
            owner, at, within = owner[parent], at[parent] + step, within[parent] + step
        lead = room - spans.extent[axis] if output.left and axis == output.time else 0
        at, within = at * pick(room, owner) + pick(lead, owner), within * pick(stored[axis], owner)
    source = pick(spans.source, owner)
    start = pick(spans.start, owner) + within * (source != CONSTANT)
    return Placement(
        span_table(source, start, pick(content[-1], owner), at), batches.firsts(owner), batches.shapes(rooms)
    )


def _end_to_end(spans: Spans, batches: Bounds) -> Placement:
    firsts = batches.firsts(spans.owner)
    places = np.zeros(firsts[-1] + 1, np.int64)
    np.cumsum(spread(spans.count, firsts[-1]), out=places[1:])
    edges = places[firsts].tolist()
    at = places[:-1] - np.repeat(edges[:-1], np.diff(firsts)) if batches.count > 1 else places[:-1]
    shapes: list[tuple[int, ...]] = [(stop - start,) for start, stop in itertools.pairwise(edges)]
    return Placement(span_table(spans.source, spans.start, spans.count, at), firsts, shapes)
