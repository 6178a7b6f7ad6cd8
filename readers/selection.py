"""The items that a reader is limited to, in order."""

import hashlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..format import Part, Store, UsageError
from ..format.dtypes import Array, DType, Ints
from ..format.read.field import SCAN_ITEMS
from .options import known, listed
from .runs import Runs


class Selection:
    """Runs of items, which take no memory an item; or, with no `stops`, single items."""

    def __init__(self, starts: Array, stops: Ints | None = None) -> None:
        self._starts, self._stops = starts, stops
        self._runs = None if stops is None else Runs(starts, stops - starts)

    def __len__(self) -> int:
        return len(self._starts) if self._runs is None else self._runs.size

    def items(self, positions: Any) -> Any:
        """The store's numbers for the items at some positions of the selection."""
        if self._runs is None:
            return self._starts.item(positions) if type(positions) is int else self._starts[positions].astype(np.int64)
        return self._runs.numbers(positions)

    def chunks(self) -> Iterator[Ints]:
        for first in range(0, len(self), SCAN_ITEMS):
            yield self.items(np.arange(first, min(len(self), first + SCAN_ITEMS)))

    def runs(self) -> Iterator[tuple[Ints, Ints]]:
        """The first and last items of runs that are not empty, in chunks."""
        if self._stops is None:
            yield from ((items, items) for items in self.chunks())
        else:
            real = self._stops > self._starts
            yield self._starts[real], self._stops[real] - 1

    def before(self, stop: int) -> "Selection":
        """Those of its items whose numbers are below `stop`."""
        if self._stops is None:
            return Selection(self._starts[self._starts < stop])
        return Selection(np.minimum(self._starts, stop), np.minimum(self._stops, stop))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for firsts, lasts in self.runs():
            digest.update(np.stack([firsts, lasts], axis=1).astype("<i8").tobytes())
        return digest.hexdigest()[:16]


def item_dtype(store: Store) -> DType:
    """The type for tables of item numbers: four bytes an item, where the store is small enough."""
    return np.dtype(np.uint32 if len(store) <= 2**32 else np.int64)


def select(store: Store, parts: Any, items: Any) -> Selection:
    """`parts` are names or numbers. `items` are the store's numbers; given both, those in the parts are kept."""
    if items is None and parts is not None:
        runs = [(store.parts[n].start, store.parts[n].stop) for n in part_table(store).numbers(parts)]
        return Selection(*np.array(runs, np.int64).reshape(-1, 2).T)
    if items is None or isinstance(items, slice):
        items = range(len(store))[items or slice(None)]
    if parts is None and isinstance(items, range) and items.step == 1 and 0 <= items.start <= items.stop <= len(store):
        return Selection(np.array([items.start]), np.array([items.stop]))
    numbers = _item_numbers(store, items)
    if parts is not None:
        table = part_table(store)
        numbers = numbers[np.isin(table.holding(numbers), table.numbers(parts))]
    return Selection(numbers.astype(item_dtype(store)))


def _item_numbers(store: Store, items: Any) -> Array:
    numbers = np.arange(items.start, items.stop, items.step) if isinstance(items, range) else np.asarray(items)
    if numbers.dtype == bool and numbers.shape == (len(store),):
        return np.flatnonzero(numbers)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise UsageError(f"items= takes item numbers, a range, a slice or a bool for each item, not {items!r:.80}.")
    if len(numbers) == len(store) > 2 and numbers.max() == 1 and numbers.min() >= 0:
        raise UsageError(
            "items= has a 0 or a 1 for each item. If that is a filter, pass it as bools: items == 1. If those are item "
            "numbers, read items 0 and 1 with items=[0, 1], and repeat them with a Mix."
        )
    if (outside := (numbers < 0) | (numbers >= len(store))).any():
        raise UsageError(f"items= names item {numbers[outside][0]:,}, but there are {len(store):,}.", store.path)
    return numbers


class PartTable:
    """Finds a store's parts by name, and by the items that they hold."""

    def __init__(self, store: Store) -> None:
        self._parts = store.parts
        ends = [(part.start, part.stop) for part in store.parts] + [(len(store), 0)]
        self._starts, self._stops = np.array(ends).T.copy()
        self._by_name: dict[str, list[int]] = {}
        for number, part in enumerate(store.parts):
            self._by_name.setdefault(part.name, []).append(number)

    def holding(self, items: Any) -> Any:
        """The number of the part that holds each item, or -1."""
        numbers = self._starts.searchsorted(items, "right") - 1
        return np.where(items < self._stops[numbers], numbers, -1)

    def numbers(self, parts: Any) -> list[int]:
        """Of parts that are given by name, by number or as a `Part`."""
        return [number for part in listed(parts) for number in self._numbers_of(part)]

    def _numbers_of(self, part: Any) -> list[int]:
        if isinstance(part, int | np.integer) and not isinstance(part, bool) and 0 <= part < len(self._parts):
            return [int(part)]
        if isinstance(part, Part) and (same := [n for n in self._by_name.get(part.name, []) if self._parts[n] == part]):
            return same[:1]
        if not isinstance(part, str) or part not in self._by_name:
            known("parts", [part], self._by_name)
        return self._by_name[str(part)]


_part_tables: weakref.WeakKeyDictionary[Store, PartTable] = weakref.WeakKeyDictionary()


def part_table(store: Store) -> PartTable:
    """One for all readers of a store, since a Mix may have a reader for each part."""
    if store not in _part_tables:
        _part_tables[store] = PartTable(store)
    return _part_tables[store]
