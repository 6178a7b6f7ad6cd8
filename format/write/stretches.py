"""Puts runs of items end to end within one field: finds the type that holds them all, and drafts their index."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..dtypes import Ints
from ..errors import BadValue, ShardsetError
from ..read.field import Field, take_run
from ..spec.manifest import Shape, Shards
from .index import Draft, distinct, repeated
from .value_types import ValueType, unify


class Stretch(NamedTuple):
    """A field's share of some items, with records as in a Draft. `type` is None where the field is unknown.

    A field that none of the items has was only declared. It is not `used`, and says nothing about other stretches.
    """

    items: int
    type: ValueType | None = None
    shape: Shape = ()
    records: Callable[[], Iterable[Ints]] = tuple
    used: bool = False
    root: Path | None = None

    @classmethod
    def of(cls, field: Field | None, items: int, start: int = 0) -> "Stretch":
        """So many items of a stored field, from `start` on. It has no values before or after them."""
        if field is None:
            return cls(items)
        records = functools.partial(_records, field, start, start + items)
        used = field.max_length > 0 or _any_present(records())
        return cls(items, type_of(field), field.shape, records, used, field.root)

    @classmethod
    def drafted(cls, draft: Draft | None, items: int) -> "Stretch":
        if draft is None:
            return cls(items)
        return cls(items, draft.type, draft.fallback, draft.records, _any_present(draft.records()))

    def records_of_rank(self, rank: int) -> Iterable[Ints]:
        return self.records() if self.used else [repeated([0] * (1 + rank), self.items)]


def stacked(name: str, stretches: Sequence[Stretch], values: Shards) -> Draft:
    """`values` are those of all stretches, of which at least one has a type."""
    models = [each for each in stretches if each.used] or [each for each in stretches if each.type][:1]
    joined = _common_type(name, models)

    def records() -> Iterator[Ints]:
        for stretch in stretches:
            yield from stretch.records_of_rank(joined.rank)

    return Draft(name, joined, values, records, models[0].shape)


def type_of(field: Field) -> ValueType:
    return ValueType(field.kind, field.dtype, len(field.shape), len(field.values) > 0)


def _common_type(name: str, stretches: Sequence[Stretch]) -> ValueType:
    (joined, _), *others = [(stretch.type, stretch.root) for stretch in stretches if stretch.type]
    for value_type, root in others:
        try:
            joined = unify(joined, value_type)
        except ShardsetError as error:
            raise BadValue(error.problem, root, field=name) from None
    return joined


def _any_present(chunks: Iterable[Ints]) -> bool:
    return any(distinct(records)[:, 0].any() for records in chunks)


def _records(field: Field, start: int, stop: int) -> Iterator[Ints]:
    if field.offsets is field.shapes is field.presence is None:
        yield repeated([1, *(field.max_length if size is None else size for size in field.shape)], stop - start)
        return
    for items, lengths in field.scan(start, stop):
        present = field.present(items, lengths, take_run)
        yield np.column_stack([present, field.dims(items, lengths, present, take_run)])
