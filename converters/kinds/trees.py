"""The natural meaning of an unpickled value: containers of arrays become named fields, and lists become items."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...format import ShardsetError
from ..batch import Batch, Item
from ..containers.values import NUMBERS, HoldsArray, plain
from ..limits import check_depth, check_fields

STACKED_BYTES = 1 << 24


def fields_of(value: Any, bare_name: str) -> dict[str, Any]:
    """`{"a": {"b": x}, "c": (y, z)}` has the fields `a/b`, `c/0` and `c/1`. Anything else is one field."""
    fields: dict[str, Any] = {}
    for count, (name, leaf) in enumerate(_leaves(value, None, 0), 1):
        check_fields(count)
        fields[bare_name if name is None else name] = leaf
        if len(fields) < count:
            raise ShardsetError(f"two keys would both become the field {name!r}.")
    return fields


def _leaves(value: Any, name: str | None, depth: int) -> Iterator[tuple[str | None, Any]]:
    check_depth(depth)
    if type(value) is not dict or (name is not None and not value):
        try:
            yield name, plain(value)
            return
        except HoldsArray:
            value = {str(place): child for place, child in enumerate(value)}
    for key, child in value.items():
        yield from _leaves(child, key if name is None else f"{name}/{key}", depth + 1)


def entries_of(value: Any) -> list[Any] | None:
    """The items in a list, or in a dict of equally long lists of arrays. None if the value is a single item."""
    if type(value) is list:
        return None if value and type(value[0]) in NUMBERS else value
    columns = value.values() if type(value) is dict else ()
    if all(map(_is_array_list, columns)) and len(set(map(len, columns))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def _is_array_list(value: Any) -> bool:
    return type(value) is list and bool(value) and all(type(entry) is np.ndarray for entry in value)


def items_of(entries: list[Any], bare_name: str) -> Iterator[Item | Batch]:
    """An item for each entry; as one batch if they are small arrays, or dicts or batches of them, and all alike."""
    entries = [{bare_name: entry} if type(entry) is np.ndarray else entry for entry in entries]
    if batch := _stacked(entries):
        yield batch
    else:
        yield from (entry if type(entry) is Batch else fields_of(entry, bare_name) for entry in entries)


def _stacked(entries: list[Any]) -> Batch | None:
    dicts = [entry.values if type(entry) is Batch else entry for entry in entries]
    if set(map(type, dicts)) != {dict} or set(map(len, dicts)) != {len(dicts[0])} or not dicts[0]:
        return None
    values, lengths = {}, {}
    for name, first in dicts[0].items():
        column: list[Any] = [each.get(name) for each in dicts]
        if set(map(type, column)) != {np.ndarray} or first.dtype.kind in "SU":
            return None
        if sum(array.nbytes for array in column) * len(dicts[0]) > STACKED_BYTES:
            return None
        try:
            values[name] = np.concatenate(column, dtype=first.dtype, casting="no")
        except (TypeError, ValueError):  # The arrays differ in type, rank or trailing axes.
            return None
        each = (entry.lengths[name] if type(entry) is Batch else (len(entry[name]),) for entry in entries)
        lengths[name] = np.concatenate(list(each))
    return Batch(values, lengths)
