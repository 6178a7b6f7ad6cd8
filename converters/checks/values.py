"""Compares one value of a source with the one that the dataset gives back, bit for bit."""

import itertools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ...format import Field, ShardsetError, Store
from ...format.dtypes import Array, DType, as_dtype, bits, cast, is_integer
from ...format.errors import located
from ...format.write.shards import pieces
from ...format.write.values import elements_of
from ..containers.tree import Tagged
from ..containers.values import JSON_DTYPES, LISTS, NUMPY_NUMBERS, SCALARS, from_json, plain
from .cursor import Place

_LEAVES = SCALARS | NUMPY_NUMBERS
_EXACT = SCALARS - {float}  # Being equal is all that these need.


class OtherNumber(ShardsetError):
    """The names, types and shapes agree, and a number does not."""


class ValueCheck:
    """`declared` are the fields that the user cast, whose numbers are compared after the same cast."""

    def __init__(self, store: Store, declared: Collection[str]) -> None:
        self.store, self.declared = store, declared

    def value(self, field: Field, item: int, place: Place, value: Any, dtypes: Any) -> None:
        """`place` is that of the dataset's value, and `dtypes` are the types that the dataset notes for its numbers."""
        value = plain(value)
        is_python = type(value) in SCALARS or type(value) in LISTS or isinstance(value, Mapping)
        is_loose = is_python or (type(value) in NUMPY_NUMBERS and (dtypes or value.dtype != field.dtype))
        if field.kind != "array" or (is_loose and field.name not in self.declared):
            self._python(field, item, read_value(field, place), value, dtypes)
        else:
            self._array(field, item, *place, value)

    def _python(self, field: Field, item: int, found: Any, value: Any, dtypes: Any) -> None:
        if not same(value, found, field.kind == "array"):
            raise self.differs(item, field.name, f"the source has {value!r:.80}, the dataset {found!r:.80}")
        if field.name not in self.declared and not _has_types(value, dtypes, field):
            raise self.differs(item, field.name, f"the source has {value!r:.80}, the dataset other types of numbers")

    def _array(self, field: Field, item: int, position: int, shape: tuple[int, ...], value: Any) -> None:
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
        if not _fits(array.dtype, field) and field.name not in self.declared:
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
    if type(value) not in SCALARS and type(value) is not list:
        value, found = _as_python(value), _as_python(found) if type(found) is complex else found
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


def _as_python(value: Any) -> Any:
    value = plain(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, complex):
        return {"real": value.real, "imag": value.imag}
    return vars(value) if isinstance(value, Tagged) else value


def read_value(field: Field, place: Place) -> Any:
    """As Python's own values."""
    position, shape = place
    stored = field.values.read(position, position + math.prod(shape))
    if field.kind == "array":
        return stored.reshape(shape).tolist()
    found = field.decode(stored.tobytes())
    return from_json(found) if field.kind == "json" else found


def _fits(dtype: DType, field: Field) -> bool:
    widened = is_integer(dtype) and is_integer(field.dtype) and dtype.itemsize <= field.dtype.itemsize
    return widened or as_dtype(dtype) == field.dtype


def _has_types(value: Any, noted: Any, field: Field) -> bool:
    """Whether the field, or else what is `noted` beside it, shows the type of each number in a value."""
    if isinstance(value, (list, tuple)):
        if noted is None:
            types = set(map(type, value))
            samples = [kind() for kind in types - _EXACT] if types <= _LEAVES else value  # One of a type will do.
            return not samples or all(_has_types(entry, None, field) for entry in samples)
        alike = type(noted) is list and len(noted) == len(value)
        return alike and all(map(_has_types, value, noted, itertools.repeat(field)))
    if type(value) in _LEAVES or not isinstance(value, Mapping):
        return _has_type(value, noted, field)
    noted = {} if noted is None else noted
    alike = type(noted) is dict and noted.keys() <= value.keys()
    return alike and all(_has_types(entry, noted.get(key), field) for key, entry in value.items())


def _has_type(leaf: Any, noted: Any, field: Field) -> bool:
    if not isinstance(leaf, np.generic) or leaf.dtype.kind in "SU":
        return noted is None and (type(leaf) is not float or field.kind != "array" or field.dtype == np.float64)
    if noted is not None:
        return bool(noted == f"{leaf.dtype.name}[]")
    if field.kind == "array" and field.dtype != np.float64:
        return _fits(leaf.dtype, field)
    return leaf.dtype.name in JSON_DTYPES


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
