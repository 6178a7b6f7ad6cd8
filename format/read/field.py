"""A stored field: its schema, its columns, and the checked way from an item's number to its rows and shape."""

import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..dtypes import DTYPES, Array, DType, Ints, largest
from ..errors import Violation
from ..spec.jsontext import JSON_ERRORS, is_json, parse_json, past_limits
from ..spec.manifest import MAX_COUNT, FieldEntry, Kind, Shape, Shards, row_shape
from .column import Column
from .damage import ColumnUse

SCAN_ITEMS = 2**15

# Reads `width` elements of a column at each of some positions, as an array [positions, width].
Take = Callable[[Column, Ints, int], Array]


class Field:
    """`shape` has None for an axis that varies. An item's length is its number of rows, and 0 if it is absent."""

    def __init__(self, root: Path, entry: FieldEntry, items: int, column: Callable[[DType, Shards], Column]) -> None:
        self.root, self.entry, self.items = root, entry, items
        self.name: str = entry.name
        self.kind: Kind = entry.kind
        self.dtype: DType = DTYPES[entry.dtype]
        self.shape: Shape = entry.shape
        self.min_length: int = entry.min_length
        self.max_length: int = entry.max_length
        self.row_shape = row_shape(entry.shape)
        self.row_size = math.prod(self.row_shape)
        columns = {role: column(dtype, shards) for role, dtype, shards in entry.columns()}
        self.values = columns["values"]
        self.offsets, self.shapes, self.presence = map(columns.get, ("offsets", "shapes", "presence"))
        for role, each in columns.items():
            each.uses.append(self._use(role))

    def __repr__(self) -> str:
        return f"Field({self.name!r}, {self.describe()})"

    def describe(self) -> str:
        """The type in a few characters, such as "float32[*, 80]" or "text"."""
        axes = ", ".join("*" if size is None else str(size) for size in self.shape)
        return f"{self.dtype.name}[{axes}]" if self.kind == "array" else self.kind

    @functools.cached_property
    def rows(self) -> int:
        """The rows of all items together."""
        if self.offsets is None:
            return self.items * self.max_length
        first, last = int(self.offsets.read(0, 1)[0]), int(self.offsets.read(self.items, self.items + 1)[0])
        if first != 0 or not 0 <= last <= MAX_COUNT or last * self.row_size != len(self.values):
            found = f"field {self.name!r} has offsets from {first:,} to {last:,} in rows of {self.row_size:,}"
            found += f", but {len(self.values):,} elements."
            raise Violation("offsets-ends", self.offsets.file_at(0), found, field=self.name)
        return last

    @functools.cached_property
    def digest(self) -> str:
        """Names the stored content, whatever the field is called and wherever the dataset lies."""
        sums = [(role, [shard.sha256 for shard in shards]) for role, _, shards in self.entry.columns()]
        return hashlib.sha256(json.dumps([self.items, self.describe(), sums]).encode()).hexdigest()[:16]

    def rows_of(self, items: range) -> range:
        """The rows of a run of items."""
        return range(self.span(items[0])[0], sum(self.span(items[-1]))) if items else range(0)

    def spans(self, items: Ints, take: Take) -> tuple[Ints, Ints]:
        """The first row and the length of each of some items."""
        if self.offsets is None:
            return items * self.max_length, np.full(len(items), self.max_length)
        ends = take(self.offsets, items, 2)
        starts, stops = ends[:, 0], ends[:, 1]
        lengths = stops - starts
        if len(items) and not self._are_sound(ends, lengths):
            at = self._bad_span(starts, stops).argmax()
            raise self._span_error(int(items[at]), int(starts[at]), int(stops[at]))
        return starts, lengths

    def span(self, item: int) -> tuple[int, int]:
        """The same for one item."""
        if self.offsets is None:
            return item * self.max_length, self.max_length
        start, stop = self.offsets.borrow(item, item + 2).tolist()
        if self._bad_span(start, stop):
            raise self._span_error(item, start, stop)
        return start, stop - start

    def shape_of(self, item: int, length: int) -> list[int]:
        """The shape of one item's value, which is present."""
        if self.shapes is None and (self.shape or (1,))[0] in (None, length):
            return [length, *self.row_shape] if self.shape else []
        shape: list[int] = self.dims(np.array([item]), np.array([length]), np.ones(1, bool), take_run)[0].tolist()
        return shape

    def present(self, items: Ints, lengths: Ints, take: Take) -> Array:
        """Whether each of some items, of these lengths, has the field."""
        if self.presence is None:
            return np.ones(len(items), bool)
        present: Array = take(self.presence, items, 1)[:, 0].view(np.uint8) != 0
        if (bad := ~present & (lengths != 0)).any():
            item = int(items[bad.argmax()])
            found = f"item {item:,} lacks the field {self.name!r}, but has {lengths[bad.argmax()]:,} rows of it."
            raise Violation("absent-empty", self.presence.file_at(item), found, item=item, field=self.name)
        return present

    def dims(self, items: Ints, lengths: Ints, present: Array, take: Take) -> Ints:
        """The shape of each of some items, as an array [items, rank]; zeros where the value is absent."""
        rank, fixed = len(self.shape), np.array([-1 if size is None else size for size in self.shape], np.int64)
        if self.shapes is None:
            dims, source = np.where(fixed < 0, lengths[:, None], fixed), self.offsets
        else:
            dims, source = take(self.shapes, items * rank, rank), self.shapes
        # Multiplied as floats, which can't wrap around, and are exact up to the limit on counts.
        rows = dims[:, : rank - len(self.row_shape)].prod(axis=1, dtype=np.float64)
        bad = present & ((rows != lengths) | ((dims < 0) | ((fixed >= 0) & (dims != fixed))).any(axis=1))
        if not rows.all():  # an empty value could hide any size in its other axes
            bad |= present & (np.maximum(dims, 1).prod(axis=1, dtype=np.float64) > MAX_COUNT)
        if bad.any():
            at = bad.argmax()
            found = f"item {items[at]:,} of {self!r} has the shape {dims[at].tolist()} and {lengths[at]:,} rows."
            file = source.file_at(int(items[at])) if source else self.root
            raise Violation("item-shape", file, found, item=items[at], field=self.name)
        result: Ints = dims * present[:, None]
        return result

    def scan(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[Ints, Ints]]:
        """The numbers and lengths of a run of items, a bounded chunk at a time."""
        stop = self.items if stop is None else stop
        for first in range(start, stop, SCAN_ITEMS):
            items = np.arange(first, min(stop, first + SCAN_ITEMS))
            yield items, self.spans(items, take_run)[1]

    def has(self, item: int) -> bool:
        """Whether one item has the field."""
        if self.presence is None or self.presence.borrow(item, item + 1)[0]:
            return True
        items = np.array([item])
        return bool(self.present(items, self.spans(items, take_run)[1], take_run)[0])

    def read(self, item: int) -> Any:
        """The value of one item that has the field."""
        start, length = self.span(item)
        shape = self.shape_of(item, length)
        values = self.values.read(start * self.row_size, (start + length) * self.row_size)
        return values.reshape(shape) if self.kind == "array" else self.decode(values.tobytes())

    def decode(self, data: bytes) -> Any:
        """The text, bytes or JSON value that some stored bytes stand for."""
        try:
            if self.kind == "json":
                return parse_json(data or b"[]")
            return data.decode() if self.kind == "text" else data
        except JSON_ERRORS as error:
            if self.kind == "json" and is_json(data):
                raise past_limits(self.root, self.name) from None
            found = f"field {self.name!r} holds {data[:40]!r}, which is not valid {self.kind}: {error}."
            raise Violation(f"value-{self.kind}", self.root, found, field=self.name) from None

    def _use(self, role: str) -> ColumnUse:
        if role != "values":
            return ColumnUse(self.name, role, self.items, len(self.shape) if role == "shapes" else 1, None)
        step = self.row_size * (self.max_length if self.offsets is None else 1)
        return ColumnUse(self.name, role, self.items, step, self.offsets)

    def _are_sound(self, ends: Ints, lengths: Ints) -> bool:
        """That there is no `_bad_span`, in two passes."""
        return largest(ends) <= self.rows and largest(lengths - self.min_length) <= self.max_length - self.min_length

    def _bad_span(self, start: Any, stop: Any) -> Any:
        """Takes numbers or arrays alike."""
        length = stop - start
        outside = (start < 0) | (start > stop) | (stop > self.rows)
        return outside | (length < self.min_length) | (length > self.max_length)

    def _span_error(self, item: int, start: int, stop: int) -> Violation:
        file = self.offsets.file_at(item) if self.offsets else self.root
        found = f"item {item:,} of field {self.name!r} runs from row {start:,} to {stop:,}"
        if 0 <= start <= stop <= self.rows:
            found += f"; lengths are {self.min_length:,} to {self.max_length:,}."
            return Violation("field-lengths", file, found, item=item, field=self.name)
        return Violation("offsets-order", file, f"{found} of {self.rows:,}.", item=item, field=self.name)


def take_run(column: Column, positions: Ints, width: int) -> Array:
    """A `Take` for evenly spaced, rising positions, which one read covers."""
    run = column.read(int(positions[0]), int(positions[-1]) + width)
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 0
    return np.ndarray((len(positions), width), run.dtype, run, strides=(step * run.itemsize, run.itemsize))
