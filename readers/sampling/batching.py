"""An epoch as one list of batches, before it is dealt to ranks. A batch is a run of positions."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...format import Part, UsageError
from ...format.dtypes import Ints
from ..batch.spans import BATCHES, Epoch, expand, pick, spread
from ..jit import compiled
from ..options import whole_number
from ..reader import Reader
from ..selection import part_numbers
from ..store_reader import StoreReader
from .orders import Order
from .shuffle import permute

BatchSize = int | Mapping[str | int, int] | Callable[[Part], int]

_BLOCK_BITS, _FILL_BITS, _PART_BITS = 18, 25, 20


class EqualBatches:
    """Batches of one size, counted from wherever the epoch stands, so the size may change on resume."""

    fixed_cuts = False

    def __init__(self, size: int, batch_size: int, order: Order) -> None:
        self.size, self._batch_size, self.samples = size, batch_size, order

    def ends(self, position: int, count: int) -> Ints:
        """Where the next `count` batches end, or as many as there are."""
        count = min(count, -(-(self.size - position) // self._batch_size))
        return np.minimum(position + self._batch_size * np.arange(1, count + 1), self.size)

    def count(self) -> int:
        return -(-self.size // self._batch_size)

    def start_of(self, batch: int) -> int:
        return batch * self._batch_size

    def is_short(self, start: int, stop: int) -> bool:
        return stop - start < self._batch_size


@dataclass(frozen=True)
class Limits:
    """What a planned batch may hold: padded rows by field, and samples, as one number or one for each part."""

    reader: Reader
    max_rows: dict[str, int]
    most: int | Ints
    by_part: bool

    def options(self) -> dict[str, Any]:
        return {"max_rows": self.max_rows, "by_part": self.by_part}

    def identity(self) -> dict[str, Any]:
        parts = [part.stop for part in self.reader.store.parts] if isinstance(self.reader, StoreReader) else []
        return {
            "max_rows": self.max_rows,
            "batch_size": self.most if isinstance(self.most, int) else _digest(self.most.tolist()),
            "by_part": self.by_part and _digest(parts),
            "padding": _digest([self.reader.padding_of(field) for field in self.max_rows]),
        }


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(str(values).encode()).hexdigest()[:16]


def limits(reader: Any, batch_size: BatchSize | None, max_rows: Mapping[str, int] | None, by_part: bool) -> Limits:
    by_part = by_part or isinstance(batch_size, Mapping) or callable(batch_size)
    if not isinstance(reader, StoreReader if by_part else Reader):
        raise UsageError(f"Batches by {'part' if by_part else 'max_rows'} need the index of a reader, not {reader!r}.")
    if max_rows is not None and not isinstance(max_rows, Mapping):
        raise UsageError(f'max_rows gives a budget by field, such as {{"mel": 50_000}}, not {max_rows!r}.')
    budgets = {name: whole_number("max_rows", rows) for name, rows in (max_rows or {}).items()}
    for name, budget in budgets.items():
        if (longest := reader.most_padded_rows(name)) > budget:
            raise UsageError(
                f"A sample needs {longest:,} rows of {name!r}, but max_rows allows {budget:,} for a whole batch. "
                "Raise it, or leave long items out with items=."
            )
    return Limits(reader, budgets, _most_samples(reader, batch_size), by_part)


def _most_samples(reader: Any, batch_size: BatchSize | None) -> int | Ints:
    if callable(batch_size):
        return np.array([whole_number("batch_size", batch_size(part)) for part in reader.store.parts], np.int64)
    if not isinstance(batch_size, Mapping):
        return 2**_BLOCK_BITS if batch_size is None else whole_number("batch_size", batch_size)
    sizes = np.zeros(len(reader.store.parts), np.int64)
    for part, size in batch_size.items():
        sizes[part_numbers(reader.store, part)] = whole_number("batch_size", size)
    return sizes


class PlannedBatches:
    """Batches by budget or by part. Each block of the order is sorted, cut, and its batches shuffled, when reached."""

    fixed_cuts = True

    def __init__(self, size: int, limits: Limits, order: Order, epoch: Epoch, shuffled: bool) -> None:
        self.size, self._limits, self._order, self._epoch, self._shuffled = size, limits, order, epoch, shuffled
        self._blocks = -(-size // 2**_BLOCK_BITS)
        self._block_size = -(-size // max(1, self._blocks)) or 1
        self._planned: dict[int, tuple[Ints, Ints]] = {}
        self._counts: list[int] = []

    def ends(self, position: int, count: int) -> Ints:
        block, found = position // self._block_size, [np.zeros(0, np.int64)]
        self._planned = {number: plan for number, plan in self._planned.items() if number >= block}
        while block < self._blocks and count:
            ends = self._block(block)[1]
            found.append(ends[ends.searchsorted(position, "right") :][:count])
            block, count = block + 1, count - len(found[-1])
        return np.concatenate(found)

    def samples(self, positions: Ints) -> Ints:
        blocks, inner = np.divmod(positions, self._block_size)
        for block in range(blocks.min(), blocks.max() + 1):
            inner[blocks == block] = self._block(block)[0][inner[blocks == block]]
        return inner

    def count(self) -> int:
        self._counts = self._counts or [len(self._cut(block)[1]) for block in range(self._blocks)]
        return sum(self._counts)

    def start_of(self, batch: int) -> int:
        if not batch:
            return 0
        totals = np.cumsum([0, *self._counts])
        block = int(totals.searchsorted(batch)) - 1
        return int(self._block(block)[1][batch - 1 - totals[block]])

    def is_short(self, start: int, stop: int) -> bool:
        return False

    def _block(self, block: int) -> tuple[Ints, Ints]:
        """A block's samples in their final order, and the positions at which its batches end."""
        if block not in self._planned:
            samples, ends = self._cut(block)
            if self._shuffled:
                turn = permute(np.arange(len(ends)), len(ends), self._epoch.keys(BATCHES, block))
                sizes = np.diff(ends, prepend=0)[turn]
                batch, step = expand(sizes)
                samples, ends = samples[(ends[turn] - sizes)[batch] + step], np.cumsum(sizes)
            self._planned[block] = samples, block * self._block_size + ends
        return self._planned[block]

    def _cut(self, block: int) -> tuple[Ints, Ints]:
        limits, first = self._limits, block * self._block_size
        samples = self._order(np.arange(first, min(self.size, first + self._block_size)))
        parts = limits.reader.parts_of(samples) if limits.by_part else np.zeros(len(samples), np.int64)
        most, fill = spread(pick(limits.most, parts), len(samples)), np.zeros(len(samples))
        if not most.all():
            raise UsageError(f"batch_size has no size for part number {parts[most.argmin()]}.")
        for name, budget in limits.max_rows.items():
            rows = np.maximum(limits.reader.padded_rows(name, samples, self._epoch), 1)
            most, fill = np.minimum(most, budget // rows), np.maximum(fill, rows / budget)
        # One integer holds the part, the share of the budget and the place in the order, so that a plain sort does it.
        keys = (parts % 2**_PART_BITS << _FILL_BITS) + ((1 - fill) * (2**_FILL_BITS - 1)).astype(np.int64)
        by_size = np.sort(keys << _BLOCK_BITS | np.arange(len(samples))) & 2**_BLOCK_BITS - 1
        return samples[by_size], _ends(most[by_size], parts[by_size])


@compiled
def _ends(most: Ints, parts: Ints) -> Ints:
    """Cut wherever the part changes, or one more sample would make a batch larger than any of them allows."""
    ends, count, start, allowed = np.empty(len(most), np.int64), 0, 0, most[0]
    for i in range(1, len(most)):
        allowed = min(allowed, most[i])
        if i - start >= allowed or parts[i] != parts[start]:
            ends[count], count, start, allowed = i, count + 1, i, most[i]
    ends[count] = len(most)
    return ends[: count + 1].copy()
