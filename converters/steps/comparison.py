"""Compares what a source yields with what a Store returns, bit for bit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...format import Field, ShardsetError, Store
from ...format.dtypes import Array, as_dtype, bits, cast, is_integer
from ...format.errors import located
from ...format.read.field import SCAN_ITEMS, take_run
from ...format.write.index import ragged, repeated
from ...format.write.recorder import SMALL_BYTES
from ...format.write.shards import pieces
from ...format.write.values import elements_of
from ..batch import Batch, Item
from ..options import Options


class Comparison:
    """Follows a run of items through the store, from the one numbered `item`."""

    def __init__(self, store: Store, options: Options, item: int, stop: int) -> None:
        self.store, self.options, self.item, self.stop = store, options, item, stop
        self.declared = options.declared()

    def check(self, chunk: Item | Batch) -> None:
        if not isinstance(chunk, Batch):
            values, count = self.options.apply(chunk), 1
        else:
            chunk, count = self.options.apply_to_batch(chunk)
            values = chunk.values
        if self.item + count > self.stop:
            raise ShardsetError(f"it has more items than {self.store.path}, where its last is {self.stop - 1:,}.")
        for name, field in self._fields(values).items() if count else ():
            if isinstance(chunk, Batch):
                self._check_column(field, count, values.get(name), chunk.lengths.get(name))
            else:
                self._check_value(field, self.item, values.get(name))
        self.item += count

    def check_rows(self, chunk: Item, positions: dict[str, int]) -> None:
        """For a stream that was cut into documents. `positions` holds the elements seen so far of each field."""
        values = self.options.apply(chunk)
        for name, field in self._fields(values).items():
            if values.get(name) is not None:
                array, position = elements_of(values[name])[1], positions.get(name, 0)
                self._check_elements(field, position, array)
                positions[name] = position + array.size

    def _fields(self, values: Mapping[str, Any]) -> Mapping[str, Field]:
        for name in values:
            if name not in self.store.fields and values[name] is not None:
                raise self._differs(self.item, name, "the dataset has no such field")
        return self.store.fields

    def _check_value(self, field: Field, item: int, value: Any) -> None:
        if (value is not None) != field.has(item):
            raise self._differs(item, field.name, f"only the {'dataset' if value is None else 'source'} has a value")
        if value is None:
            return
        if field.kind == "json" and isinstance(value, np.ndarray) and value.shape == (0,):
            value = []
        kind, array = elements_of(value, field.kind)
        if kind != "array" or field.kind != "array":
            if kind != field.kind or elements_of(field.read(item), kind)[1].tobytes() != array.tobytes():
                raise self._differs(
                    item, field.name, f"the source has {value!r:.80}, the dataset {field.read(item)!r:.80}"
                )
        elif array.nbytes > SMALL_BYTES or not _identical(array, field.read(item)):
            self._check_arrays(field, item, np.array([array.shape], np.int64), array)

    def _check_column(self, field: Field, count: int, column: Any, lengths: Any) -> None:
        one_array = field.kind == "array" and column is not None and not isinstance(column, list | tuple)
        if lengths is None and not one_array:
            for place in range(count):
                self._check_value(field, self.item + place, None if column is None else column[place])
            return
        array = elements_of(column)[1]
        if lengths is not None:
            self._check_arrays(field, self.item, ragged(np.asarray(lengths), array.shape[1:])[:, 1:], array)
            return
        for start in range(0, count, SCAN_ITEMS):
            run = array[start : start + SCAN_ITEMS]
            self._check_arrays(field, self.item + start, repeated(run.shape[1:], len(run)), run)

    def _check_arrays(self, field: Field, first: int, shapes: Array, array: Array) -> None:
        items = np.arange(first, first + len(shapes))
        starts, lengths = field.spans(items, take_run)
        present = field.present(items, lengths, take_run)
        dims = field.dims(items, lengths, present, take_run)
        wrong = ~present | ((dims != shapes).any(axis=1) if dims.shape == shapes.shape else True)
        if wrong.any():
            at = wrong.argmax()
            found = dims[at].tolist() if present[at] else "no value"
            raise self._differs(first + at, field.name, f"the source has the shape {shapes[at].tolist()}, not {found}")
        self._check_elements(field, int(starts[0]) * field.row_size, array)

    def _check_elements(self, field: Field, position: int, array: Array) -> None:
        if not array.size:
            return
        widened = is_integer(array.dtype) and is_integer(field.dtype)
        if as_dtype(array.dtype) != field.dtype and not widened and field.name not in self.declared:
            cause = f"the source has {array.dtype.name}, not {field.dtype.name}"
            raise self._differs(_item_at(field, position), field.name, cause)
        if position + array.size > len(field.values):
            raise self._differs(len(self.store) - 1, field.name, "the source has more rows")
        for piece in pieces(array, 0):
            with located(field=field.name):
                expected = cast(np.ravel(piece), field.dtype)
            stored = field.values.read(position, position + len(expected))
            if not (same := _equal(expected, stored)).all():
                at = int(same.argmin())
                cause = f"the source has {expected[at]}, the dataset {stored[at]}"
                raise self._differs(_item_at(field, position + at), field.name, cause)
            position += len(expected)

    def _differs(self, item: Any, name: str, cause: str) -> ShardsetError:
        return ShardsetError(
            f"differs from {self.store.path} at item {item:,}, field {name!r}: {cause}.", item=item, field=name
        )


def _identical(array: Array, stored: Array) -> bool:
    return array.dtype == stored.dtype and array.shape == stored.shape and array.tobytes() == stored.tobytes()


def _equal(expected: Array, stored: Array) -> Array:
    view = stored.dtype if stored.dtype.kind == "b" else bits(stored.dtype)
    same: Array = expected.view(view) == stored.view(view)
    return same


def _item_at(field: Field, position: int) -> int:
    """The item that holds an element."""
    row = position // max(field.row_size, 1)
    for items, lengths in field.scan():
        if row < lengths.sum():
            return int(items[np.searchsorted(lengths.cumsum(), row, "right")])
        row -= lengths.sum()
    return field.items - 1
