"""What a function is given: a source's items, as dicts of lists that it may change."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...format.dtypes import Ints
from ..batch import Batch, Item, common_count, entries
from ..containers.values import plain
from ..limits import check_fields
from ..options import parents_of

MOST_BYTES = 128 << 20


class Records(dict[str, list[Any]]):
    """Each field's values, with None where an item has none. `size` is the number of items.

    For fields such as `meta/lang`, the name `meta` stands for the dicts that they came from. It is a key of its own
    only if some items have a value there that was not taken apart, such as `{}`.
    """

    def __init__(self, *arguments: Any) -> None:
        """Code that walks nested containers calls `type(batch)(...)`."""
        super().__init__(*arguments)
        self.size, self.parents = 0, set[str]()

    @classmethod
    def of(cls, columns: Mapping[str, list[Any]], size: int) -> "Records":
        records = cls()
        records.extend(columns, size)
        return records

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self.parents:
            return super().__getitem__(name)
        own = self.column(name) or [None] * self.size
        return [record if value is None else value for value, record in zip(own, self.dicts(name), strict=True)]

    def __contains__(self, name: object) -> bool:
        return name in self.parents or super().__contains__(name)

    def __setitem__(self, name: str, column: list[Any]) -> None:
        self._drop_inside(name)
        super().__setitem__(name, column)

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Records.of, (dict(self), self.size)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.parents else super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self.parents:
            self[name] = self[name]
        return super().pop(name, *default)

    def column(self, name: str) -> list[Any] | None:
        """The very list that it holds under a key."""
        return super().get(name)

    def before_changes(self) -> "Records":
        """The same lists, under keys that stay as they are now."""
        kept = Records(self)
        kept.size, kept.parents = self.size, self.parents
        return kept

    def leaves(self) -> set[str]:
        """The keys that have no fields inside them."""
        return self.keys() - self.parents

    def dicts(self, name: str) -> list[dict[str, Any] | None]:
        """Each item's fields inside `name`, put together again."""
        inside = Records.of({key[len(name) + 1 :]: column for key, column in self._inside(name).items()}, self.size)
        keys = list(dict.fromkeys(key.partition("/")[0] for key in inside))
        rows = zip(*map(inside.__getitem__, keys), strict=True) if keys else [()] * self.size
        return [None if all(value is None for value in row) else dict(zip(keys, row, strict=True)) for row in rows]

    def extend(self, columns: Mapping[str, list[Any]], size: int) -> None:
        for name in columns.keys() - self.keys():
            self.parents.update(parents_of(name))
        for name in {**self, **columns}:
            held = self.column(name) or self.setdefault(name, [None] * self.size)
            held += columns[name] if name in columns else [None] * size
        self.size += size
        check_fields(len(self))

    def cut(self, places: range) -> "Records":
        return Records.of({name: column[places.start : places.stop] for name, column in self.items()}, len(places))

    def _inside(self, name: str) -> dict[str, list[Any]]:
        return {key: column for key, column in self.items() if key.startswith(f"{name}/")}

    def _drop_inside(self, name: str) -> None:
        if name in self.parents:
            for key in self._inside(name):
                super().pop(key)
            self.parents = {parent for key in self for parent in parents_of(key)}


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
