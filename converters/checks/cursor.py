"""Walks through the values that a dataset holds for one field, so that each is accounted for once."""

from collections.abc import Iterator

import numpy as np

from ...format import Field
from ...format.dtypes import Array, Ints
from ...format.read.column import Column

CHUNK_ITEMS = 1 << 12
Place = tuple[int, tuple[int, ...]]
"""The first element of a value among those of its field, and its shape."""


class FieldCursor:
    """`upcoming` is the next item that has the field, or `stop`. Items that lack it cost next to nothing."""

    def __init__(self, field: Field, start: int, stop: int) -> None:
        self.field, self._stop, self._chunks = field, stop, _present_values(field, start, stop)
        self._items = self._positions = self._shapes = np.empty(0, np.int64)
        self._place = 0
        self.upcoming = self._advance(0)

    def take(self) -> Place:
        """That of the upcoming value."""
        taken = self._positions.item(self._place), tuple(self._shapes[self._place].tolist())
        self.upcoming = self._advance(1)
        return taken

    def take_some(self, most: int) -> tuple[Ints, Ints, Ints]:
        """The items, first elements and shapes of the next few values."""
        run = slice(self._place, self._place + most)
        taken = self._items[run], self._positions[run], self._shapes[run]
        self.upcoming = self._advance(len(taken[0]))
        return taken

    def _advance(self, count: int) -> int:
        self._place += count
        if self._place == len(self._items):
            if (chunk := next(self._chunks, None)) is None:
                return self._stop
            (self._items, self._positions, self._shapes), self._place = chunk, 0
        return self._items.item(self._place)


Cursors = dict[str, FieldCursor]


def _present_values(field: Field, start: int, stop: int) -> Iterator[tuple[Ints, Ints, Ints]]:
    for first in range(start, stop, CHUNK_ITEMS):
        last = min(first + CHUNK_ITEMS, stop)
        flags = np.ones(last - first, bool) if field.presence is None else field.presence.read(first, last)
        if len(items := first + np.flatnonzero(flags)):
            rows, lengths = field.spans(items, _take)
            yield items, rows * field.row_size, field.dims(items, lengths, np.ones(len(items), bool), _take)


def _take(column: Column, positions: Ints, width: int) -> Array:
    run = column.read(int(positions[0]), int(positions[-1]) + width)
    taken: Array = run[(positions - positions[0])[:, None] + np.arange(width)]
    return taken
