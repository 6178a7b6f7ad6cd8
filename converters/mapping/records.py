"""What a function is given: a source's items, as dicts of lists that it may change."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...format.dtypes import Ints
from ..batch import Batch, Item, common_count, entries
from ..containers.values import plain
from ..limits import check_fields

MOST_BYTES = 128 << 20


class Records(dict[str, list[Any]]):
    """Each field's values, with None where an item has none. `size` is the number of items.

    For fields such as `meta/lang`, `records["meta"]` gives the dicts that they came from.
    """

    size = 0

    def __missing__(self, name: str) -> list[Any]:
        inside = self._inside(name)
        if not inside:
            raise KeyError(name)
        keys = list(dict.fromkeys(key.partition("/")[0] for key in inside))
        rows = zip(*map(inside.__getitem__, keys), strict=True)
        return [None if all(value is None for value in row) else dict(zip(keys, row, strict=True)) for row in rows]

    def _inside(self, name: str) -> "Records":
        prefix = f"{name}/"
        return Records({key.removeprefix(prefix): self[key] for key in self if key.startswith(prefix)})

    def extend(self, columns: dict[str, list[Any]], size: int) -> None:
        for name, column in columns.items():
            if name not in self:
                self[name] = [None] * self.size
            self[name] += column
        for name in self.keys() - columns.keys():
            self[name] += [None] * size
        self.size += size
        check_fields(len(self))

    def cut(self, places: range) -> "Records":
        some = Records()
        some.extend({name: column[places.start : places.stop] for name, column in self.items()}, len(places))
        return some


def records_of(chunks: Iterable[Item | Batch], most_items: int) -> Iterator[Records]:
    """A batch ends with the item that fills it, in number or in bytes."""
    records, held = Records(), 0
    for batch, count in map(_as_batch, chunks):
        ends, start = _ends(batch, count), 0
        while start < count:
            filling = int(np.searchsorted(ends, ends[start] + MOST_BYTES - held))
            stop = min(count, start + most_items - records.size, filling)
            records.extend({name: _copies(batch, name, start, stop) for name in batch.values}, stop - start)
            held, start = held + int(ends[stop] - ends[start]), stop
            if records.size == most_items or held >= MOST_BYTES:
                yield records
                records, held = Records(), 0
    if records.size:
        yield records


def _as_batch(chunk: Item | Batch) -> tuple[Batch, int]:
    if isinstance(chunk, Batch):
        return chunk, common_count(chunk.counts())
    return Batch({name: [value] for name, value in chunk.items()}), 1


def _ends(batch: Batch, count: int) -> Ints:
    """About how many bytes come before each item, and after the last."""
    sizes = np.zeros(count + 1, np.int64)
    for name, column in batch.values.items():
        if hasattr(column, "nbytes"):
            sizes[1:] += np.asarray(batch.lengths.get(name, 1), np.int64) * (column.nbytes // max(len(column), 1))
        else:
            sizes[1:] += np.fromiter(map(_size, entries(column, batch.lengths.get(name))), np.int64, count)
    return sizes.cumsum()


def _size(value: Any) -> int:
    if type(value) is list:
        return 32 * len(value) + len(value) * _size(value[0]) if value else 0
    return len(value) if type(value) in (str, bytes) else int(getattr(value, "nbytes", 0))


def _copies(batch: Batch, name: str, start: int, stop: int) -> list[Any]:
    column, lengths = batch.values[name], batch.lengths.get(name)
    if lengths is not None:
        first, lengths = int(np.sum(lengths[:start])), lengths[start:stop]
        start, stop = first, first + int(np.sum(lengths))
    column = plain(column[start:stop])
    if isinstance(column, np.ndarray) and column.dtype != object:
        return list(entries(column.copy(), lengths))
    found = list(entries(column, lengths))
    return [value.copy() if type(value) in (np.ndarray, list, dict) else value for value in found]
