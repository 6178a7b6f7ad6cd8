"""Gives every span its place in its batch. One pass of array arithmetic serves many batches."""

from typing import NamedTuple

import numpy as np

from ...format.dtypes import Ints
from ..gather.calling import span_table
from ..gather.kernel import CONSTANT
from ..ragged import Sizes, expand, pick, spread
from .spans import Output, Spans


class Bounds:
    """Samples cut into batches: batch b has samples `bounds[b]` to `bounds[b + 1]`. Only a lone batch may be empty."""

    def __init__(self, bounds: Ints) -> None:
        self.bounds, self.sizes, self.samples = bounds, bounds[1:] - bounds[:-1], int(bounds[-1])
        self.slot = np.arange(self.samples) - self.per_sample(bounds[:-1])

    def per_sample(self, per_batch: Sizes) -> Sizes:
        if not isinstance(per_batch, np.ndarray):
            return per_batch
        return int(per_batch[0]) if len(per_batch) == 1 else np.repeat(per_batch, self.sizes)

    def longest(self, sizes: Sizes) -> Sizes:
        if not isinstance(sizes, np.ndarray):
            return sizes
        return np.maximum.reduceat(sizes, self.bounds[:-1]) if self.samples else 0


class Placement(NamedTuple):
    """One key over some batches: the gather's spans, where each batch's spans begin, and each batch's shape."""

    table: Ints
    firsts: Ints
    shapes: Ints  # without the row's axes


def lay_out(output: Output, spans: Spans, batches: Bounds) -> Placement:
    return _padded(output, spans, batches) if output.form == "array" else _end_to_end(spans, batches)


def _padded(output: Output, spans: Spans, batches: Bounds) -> Placement:
    shapes = np.empty((len(batches.sizes), 1 + len(spans.extent)), np.int64)
    shapes[:, 0] = batches.sizes
    rooms = output.padded(
        list(map(batches.longest, spans.extent)), None if spans.room is None else batches.longest(spans.room)
    )
    for axis, room in enumerate(rooms):
        shapes[:, 1 + axis], rooms[axis] = room, batches.per_sample(room)
    # How far each sample is from the start of each axis.
    leads = [room - spans.extent[axis] if output.left and axis == output.time else 0 for axis, room in enumerate(rooms)]
    at = batches.slot * rooms[0] + leads[0] if rooms else batches.slot
    start, count, source, owner = spans.start, spans.count, spans.source, spans.owner
    if len(rooms) > 1:
        # Where several axes are padded, each line along the last of them becomes a span.
        owner, within = np.arange(batches.samples), np.zeros(batches.samples, np.int64)
        content, stored = spans.content or spans.extent, spans.stored or spans.extent
        has_rows = spread(count, batches.samples) > 0
        for axis in range(1, len(rooms)):
            parent, step = expand(pick(content[axis - 1], owner) * has_rows[owner])
            owner = owner[parent]
            at = (at[parent] + step) * pick(rooms[axis], owner) + pick(leads[axis], owner)
            within = (within[parent] + step) * pick(stored[axis], owner)
        count, source = pick(content[-1], owner), pick(source, owner)
        start = pick(start, owner) + within * (source != CONSTANT)
    elif owner is not None:
        at = at[owner] + spans.offset
    elif isinstance(spans.offset, np.ndarray):
        at = at + spans.offset
    firsts = batches.bounds if owner is None else owner.searchsorted(batches.bounds)
    return Placement(span_table(source, start, count, at), firsts, shapes)


def _end_to_end(spans: Spans, batches: Bounds) -> Placement:
    firsts = batches.bounds if spans.owner is None else spans.owner.searchsorted(batches.bounds)
    places = np.concatenate([[0], np.cumsum(spread(spans.count, firsts[-1]))])
    at = places[:-1] - np.repeat(places[firsts[:-1]], np.diff(firsts))
    return Placement(span_table(spans.source, spans.start, spans.count, at), firsts, np.diff(places[firsts])[:, None])
