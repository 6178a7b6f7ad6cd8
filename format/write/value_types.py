"""How a field's type is learned from its values, within one Writer and across merged datasets."""

from typing import NamedTuple

import numpy as np

from ..dtypes import DType, is_integer
from ..errors import ShardsetError
from ..spec.manifest import Kind


class ValueType(NamedTuple):
    """`firm` is False while no element has been seen: the dtype is then only a fallback."""

    kind: Kind
    dtype: DType
    rank: int
    firm: bool

    def __str__(self) -> str:
        return f"{self.dtype.name} of rank {self.rank}" if self.kind == "array" else self.kind


def unify(old: ValueType, new: ValueType) -> ValueType:
    """The type that holds the values of both, exactly."""
    conflict = f"found {new}, but earlier values are {old}."
    if old.kind != new.kind:
        for listed, empty in ((old, new), (new, old)):
            if listed.kind == "json" and (empty.kind, empty.rank, empty.firm) == ("array", 1, False):
                return listed
        advice = 'declare it as "json" to mix plain ones, with --cast FIELD=json or with fields= of the Writer'
        raise ShardsetError(f"{conflict} A field holds one kind of value; {advice}.")
    if old.rank != new.rank:
        raise ShardsetError(f"{conflict} A field has one rank: reshape the value, or give it a field of its own.")
    if not (old.firm and new.firm):
        # float64 is what numpy makes of [], so it yields even to another empty array.
        return new if new.firm or (not old.firm and old.dtype == np.float64) else old
    if old.dtype == new.dtype:
        return old
    if is_integer(old.dtype) and is_integer(new.dtype) and is_integer(wide := np.promote_types(old.dtype, new.dtype)):
        return old._replace(dtype=wide)
    raise ShardsetError(f"{conflict} Choose one dtype with --cast FIELD=DTYPE, or with fields= of the Writer.")
