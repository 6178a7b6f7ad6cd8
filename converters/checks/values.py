"""Compares one value of a source with the one that the dataset gives back, bit for bit."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ...format import Field, ShardsetError, Store
from ...format.dtypes import Array, as_dtype, bits, cast, is_integer
from ...format.errors import located
from ...format.write.shards import pieces
from ...format.write.values import elements_of
from ..containers.tree import Tagged
from ..containers.values import LISTS, SCALARS, from_json, plain


class OtherNumber(ShardsetError):
    """The names, types and shapes agree, and a number does not."""


class ValueCheck:
    """`declared` are the fields that the user cast, whose numbers are compared after the same cast."""

    def __init__(self, store: Store, declared: Collection[str]) -> None:
        self.store, self.declared = store, declared

    def value(self, field: Field, item: int, position: int, shape: tuple[int, ...], value: Any) -> None:
        """`position` and `shape` are those of the dataset's value."""
        value = plain(value)
        is_python = type(value) in SCALARS or type(value) in LISTS or isinstance(value, Mapping)
        if field.kind != "array" or (is_python and field.name not in self.declared):
            stored = field.values.read(position, position + math.prod(shape))
            found = stored.reshape(shape).tolist() if field.kind == "array" else field.decode(stored.tobytes())
            found = from_json(found) if field.kind == "json" else found
            if not same(value, found, field.kind == "array"):
                raise self.differs(item, field.name, f"the source has {value!r:.80}, the dataset {found!r:.80}")
            return
        kind, array = elements_of(value)
        if kind != "array":
            raise self.differs(item, field.name, f"the source has {value!r:.80}, the dataset an array")
        if array.shape != shape:
            raise self.differs(item, field.name, f"the source has the shape {list(array.shape)}, not {list(shape)}")
        if array.dtype != field.dtype or array.nbytes > 1 << 16 or not _holds(field, position, array):
            self.elements(field, position, array)

    def elements(self, field: Field, position: int, array: Array) -> None:
        if not array.size:
            return
        widened = is_integer(array.dtype) and is_integer(field.dtype) and array.itemsize <= field.dtype.itemsize
        if as_dtype(array.dtype) != field.dtype and not widened and field.name not in self.declared:
            cause = f"the source has {array.dtype.name}, not {field.dtype.name}"
            raise self.differs(_item_at(field, position), field.name, cause)
        if position + array.size > len(field.values):
            raise self.differs(len(self.store) - 1, field.name, "the source has more rows")
        for piece in pieces(array, 0):
            with located(field=field.name):
                expected = cast(np.ravel(piece), field.dtype)
            stored = field.values.read(position, position + len(expected))
            view = stored.dtype if stored.dtype.kind == "b" else bits(stored.dtype)
            if not (equal := expected.view(view) == stored.view(view)).all():
                at = int(equal.argmin())
                cause = f"the source has {expected[at]}, the dataset {stored[at]}"
                raise self.differs(_item_at(field, position + at), field.name, cause, OtherNumber)
            position += len(expected)

    def differs(self, item: Any, name: str, cause: str, kind: type[ShardsetError] = ShardsetError) -> ShardsetError:
        return kind(f"differs from {self.store.path} at item {item:,}, field {name!r}: {cause}.", item=item, field=name)


def same(value: Any, found: Any, floats_for_ints: bool) -> bool:
    """Whether `found`, which is made of Python's own values, is the source's `value`."""
    if type(value) not in SCALARS:
        value = plain(value)
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Tagged | complex):
            value = vars(value) if isinstance(value, Tagged) else {"real": value.real, "imag": value.imag}
    if isinstance(value, list | tuple):
        if type(found) is not list or len(value) != len(found):
            return False
        types = set(map(type, value))
        is_flat = types <= {int, str} or (types == {float} and 0.0 not in value)  # == does not see the sign of zero.
        if is_flat and set(map(type, found)) == types and list(value) == found:
            return True
        return all(same(ours, theirs, floats_for_ints) for ours, theirs in zip(value, found, strict=True))
    if isinstance(value, Mapping):
        alike = type(found) is dict and value.keys() == found.keys()
        return alike and all(same(entry, found[key], floats_for_ints) for key, entry in value.items())
    if isinstance(value, float):
        return type(found) is float and repr(float(value)) == repr(found)
    if isinstance(value, bool) != isinstance(found, bool) or (type(found) is float and not floats_for_ints):
        return False
    return bool(value == found)


def _holds(field: Field, position: int, array: Array) -> bool:
    return field.values.read(position, position + array.size).tobytes() == array.tobytes()


def _item_at(field: Field, position: int) -> int:
    """The item that holds an element."""
    row = position // max(field.row_size, 1)
    for items, lengths in field.scan():
        if row < lengths.sum():
            return int(items[np.searchsorted(lengths.cumsum(), row, "right")])
        row -= lengths.sum()
    return field.items - 1
