"""A shardset dataset as the input of a job: cut into runs of items, and read a run at a time."""

import bisect
import copy
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from ...format import Field, Store, UsageError
from ...format.dtypes import Array, Ints
from ...format.errors import Names, listed
from ...format.read.field import take_run
from ..batch import entries

INDEX_BYTES = 8  # what an item costs in each field, even if it is empty


def narrowed(store: Store, names: Names | None) -> Store:
    """Only these fields, in this order, and no parts: a Store that is cheap to send with each task."""
    fields = tuple(store.field(name).entry for name in dict.fromkeys(store.fields if names is None else listed(names)))
    if names is not None and not fields:
        raise UsageError("fields needs at least one name.", store.path)
    wide = copy.copy(store)
    wide.manifest = msgspec.structs.replace(store.manifest, fields=fields, parts=(), metadata={})
    return copy.copy(wide)  # A copy is built from the manifest.


def first_element(field: Field, item: int) -> int:
    """Where an item starts among the field's values; or, for the one after the last, where they end."""
    row = field.rows if item == field.items else field.span(item)[0]
    return row * field.row_size


def bytes_of(fields: Collection[Field], items: range) -> int:
    """The memory that some items take."""
    values = ((first_element(f, items.stop) - first_element(f, items.start)) * f.dtype.itemsize for f in fields)
    return sum(values) + INDEX_BYTES * len(fields) * len(items)


def runs_of(fields: Collection[Field], items: range, most_bytes: int, most_items: int | None = None) -> Iterator[range]:
    """Cuts items into runs within the limits. An item that is larger than that is a run by itself."""
    while items:
        run = items[:most_items]
        if bytes_of(fields, run) > most_bytes:
            fitting = bisect.bisect_right(run, most_bytes, key=lambda last: bytes_of(fields, range(run[0], last + 1)))
            run = run[: max(1, fitting)]
        yield run
        items = items[len(run) :]


@dataclass(frozen=True)
class FieldRun:
    """One field of some items. `elements` are their values end to end, perhaps read-only and in a narrower type."""

    field: Field
    elements: Array
    lengths: Ints
    present: Array
    shapes: Ints

    @classmethod
    def read(cls, field: Field, run: range) -> "FieldRun":
        items = np.arange(run.start, run.stop)
        starts, lengths = field.spans(items, take_run)
        present = field.present(items, lengths, take_run)
        elements = field.values.borrow(int(starts[0]) * field.row_size, int(starts[-1] + lengths[-1]) * field.row_size)
        return cls(field, elements, lengths, present, field.dims(items, lengths, present, take_run))

    def arrays(self, elements: Array) -> Iterator[Array]:
        """Views of a copy of the elements, or of themselves: one for each item that has the field."""
        lengths = self.lengths[self.present]
        if self.field.shape[1:] == self.field.row_shape and self.field.shape:
            return entries(elements.reshape(int(lengths.sum()), *self.field.row_shape), lengths)
        return map(np.reshape, entries(elements, lengths * self.field.row_size), self.shapes[self.present].tolist())

    def values(self) -> list[Any]:
        """Each item's value, which the caller may change, or None where it is absent."""
        field = self.field
        if field.kind != "array":
            found = list(map(field.decode, entries(self.elements.tobytes(), self.lengths[self.present])))
        else:
            elements = self.elements.astype(field.dtype)
            found = list(self.arrays(elements) if field.shape else elements)
        if len(found) == len(self.present):
            return found
        remaining = iter(found)
        return [next(remaining) if is_present else None for is_present in self.present.tolist()]
