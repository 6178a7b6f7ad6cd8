"""Items as a source yields them: one at a time, or many as columns."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..format import ShardsetError

Item = Mapping[str, Any]


@dataclass(frozen=True)
class Batch:
    """Many items at once. A field with `lengths` is its items end to end; any other has one entry for each item."""

    values: Mapping[str, Any]
    lengths: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def counts(self) -> dict[str, int]:
        """The number of items according to each field."""
        return {name: len(self.lengths.get(name, value)) for name, value in self.values.items()}


def entries(values: Any, lengths: NDArray[Any] | None) -> Iterator[Any]:
    """Each item's value, from one field of a Batch."""
    if lengths is None:
        return iter(cast(Iterable[Any], values))
    ends = [0, *np.cumsum(lengths, dtype=np.int64).tolist()]
    return (values[start:stop] for start, stop in itertools.pairwise(ends))


def dicts_of(batch: Batch) -> Iterator[dict[str, Any]]:
    columns = (entries(values, batch.lengths.get(name)) for name, values in batch.values.items())
    return (dict(zip(batch.values, row, strict=True)) for row in zip(*columns, strict=True))


def common_count(counts: Mapping[str, int]) -> int:
    """The number of items, on which the fields must agree."""
    if len(set(counts.values())) > 1:
        raise ShardsetError(
            f"its values have different numbers of items: {counts}. Pick those that belong together with --fields."
        )
    return max(counts.values(), default=0)
