"""What a batch by budget or by part may hold, measured on a reader's index."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...format import Part, UsageError
from ...format.dtypes import Array, Ints
from ..options import whole_number
from ..ragged import pick, spread
from ..reader import Reader
from ..sampling.epoch import Epoch
from ..selection import part_table
from ..store_reader import StoreReader

BatchSize = int | Mapping[str | int, int] | Callable[[Part], int]

_NO_CAP = 2**18  # as many samples as are ever sorted together


@dataclass(frozen=True)
class Limits:
    """What a planned batch may hold: padded rows by field, and samples, as one number or one for each part."""

    reader: Reader
    max_rows: dict[str, int]
    most: int | Ints
    by_part: bool

    def as_of(self, items: int | None) -> "Limits":
        reader = self.reader.as_of(items)
        if isinstance(self.most, int) or not isinstance(reader, StoreReader):
            return replace(self, reader=reader)
        return replace(self, reader=reader, most=self.most[: reader.part_count])

    def measure(self, samples: Ints, epoch: Epoch) -> tuple[Ints, Ints, Array]:
        parts = self.reader.parts_of(samples) if self.by_part else np.zeros(len(samples), np.int64)
        most, fill = spread(pick(self.most, parts), len(samples)), np.zeros(len(samples))
        if not most.all():
            raise UsageError(f"batch_size has no size for part number {parts[most.argmin()]}.")
        for name, budget in self.max_rows.items():
            rows = np.maximum(self.reader.padded_rows(name, samples, epoch), 1)
            most, fill = np.minimum(most, budget // rows), np.maximum(fill, rows / budget)
        return parts, most, fill

    def options(self) -> dict[str, Any]:
        return {"max_rows": self.max_rows, "by_part": self.by_part}

    def identity(self) -> dict[str, Any]:
        reader = self.reader
        parts = (
            [part.stop for part in reader.store.parts[: reader.part_count]] if isinstance(reader, StoreReader) else []
        )
        return {
            "max_rows": self.max_rows,
            "batch_size": self.most if isinstance(self.most, int) else _digest(self.most.tolist()),
            "by_part": self.by_part and _digest(parts),
            "padding": _digest([self.reader.padding_of(field) for field in self.max_rows]),
        }


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(str(values).encode()).hexdigest()[:16]


def limits(reader: Any, batch_size: BatchSize | None, max_rows: Mapping[str, int] | None, by_part: bool) -> Limits:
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
        return _NO_CAP if batch_size is None else whole_number("batch_size", batch_size)
    sizes, names = np.zeros(len(reader.store.parts), np.int64), part_table(reader.store)
    for part, size in batch_size.items():
        sizes[names.numbers(part)] = whole_number("batch_size", size)
    return sizes
