"""Puts runs of items end to end within one field: finds the type that holds them all, and drafts their index."""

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
    """A field's share of some items, with records as in a Draft. `type` is None where the field is unknown."""

    items: int
    type: ValueType | None = None
    shape: Shape = ()
    records: Callable[[], Iterable[Ints]] = tuple
    root: Path | None = None

    @classmethod
    def of(cls, field: Field | None, items: int) -> "Stretch":
        """The first items of a stored field."""
        if field is None:
            return cls(items)
        return cls(items, type_of(field), field.shape, lambda: _records(field, items), field.root)

    def is_used(self) -> bool:
        """A field that no item has was only declared, and says nothing about the other stretches."""
        return any(distinct(records)[:, 0].any() for records in self.records())


def stacked(name: str, stretches: Sequence[Stretch], values: Shards) -> Draft:
    """`values` are those of all stretches, of which at least one has a type."""
    used = [stretch.is_used() for stretch in stretches]
    models = [s for s, is_used in zip(stretches, used, strict=True) if is_used] or [s for s in stretches if s.type][:1]
    joined = _common_type(name, models)

    def records() -> Iterator[Ints]:
        for stretch, is_used in zip(stretches, used, strict=True):
            yield from stretch.records() if is_used else [repeated([0] * (1 + joined.rank), stretch.items)]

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


def _records(field: Field, stop: int) -> Iterator[Ints]:
    if field.offsets is field.shapes is field.presence is None:
        yield repeated([1, *(field.max_length if size is None else size for size in field.shape)], stop)
        return
    for items, lengths in field.scan(0, stop):
        present = field.present(items, lengths, take_run)
        yield np.column_stack([present, field.dims(items, lengths, present, take_run)])
