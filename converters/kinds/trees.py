"""The natural meaning of an unpickled value: containers of arrays become named fields, and lists become items."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...format import ShardsetError
from ..limits import MAX_JSON_VALUES, check_depth, check_fields
from ..source import Batch, Item

STACKED_BYTES = 1 << 24
_NUMBERS = {bool, int, float}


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
        except _HoldsArray:
            value = {str(place): child for place, child in enumerate(value)}
    for key, child in value.items():
        yield from _leaves(child, key if name is None else f"{name}/{key}", depth + 1)


class _HoldsArray(ShardsetError):
    """JSON would lose an array's type."""


def plain(value: Any) -> Any:
    """The value as the Writer takes it: an array of numbers, a number, text, bytes, or lists and dicts for JSON."""
    if type(value) in (memoryview, bytes):
        return bytes(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "SU" else value
    if type(value) in (list, tuple) and set(map(type, value)) <= _NUMBERS:
        return list(value)
    return _as_json(value, arrays=False)


def as_metadata(value: Any) -> Any:
    """As strict JSON, in which arrays are lists, and NaN and the infinities are text."""
    return json.loads(json.dumps(_as_json(value, arrays=True)), parse_constant=str)


def _as_json(value: Any, arrays: bool) -> Any:
    budget = MAX_JSON_VALUES

    def copy(node: Any, depth: int) -> Any:
        nonlocal budget
        if type(node) is np.ndarray and not arrays:
            raise _HoldsArray("a list holds arrays where one value is expected.")
        budget -= 1 + (len(node) // 256 if type(node) is str else getattr(node, "size", 0))
        check_depth(depth)
        if budget < 0:
            raise ShardsetError(f"a value outside any array has more than {MAX_JSON_VALUES:,} entries.")
        if node is None or type(node) in (*_NUMBERS, str):
            return node
        if type(node) in (list, tuple):
            return [copy(child, depth + 1) for child in node]
        if type(node) is dict:
            return {key: copy(child, depth + 1) for key, child in node.items()}
        if isinstance(node, np.ndarray | np.generic):
            return copy(node.tolist(), depth)
        if isinstance(node, np.dtype):
            return node.name
        raise ShardsetError(f"it holds a value of type {type(node).__name__} where that can't be stored.")

    return copy(value, 0)


def entries_of(value: Any) -> list[Any] | None:
    """The items in a list, or in a dict of equally long lists of arrays. None if the value is a single item."""
    if type(value) is list:
        return None if value and type(value[0]) in _NUMBERS else value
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
