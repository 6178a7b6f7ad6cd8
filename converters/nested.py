"""The natural meaning of an unpickled value: containers of arrays become named fields, and lists become items."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..format import ShardsetError
from .limits import MAX_JSON_VALUES, check_depth, check_fields
from .source import Batch, Item

SMALL_ARRAY_BYTES = 1 << 14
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
    if type(value) is dict and (value or name is None):
        children = iter(value.items())
    elif type(value) in (list, tuple) and any(type(child) is np.ndarray for child in value):
        children = ((str(place), child) for place, child in enumerate(value))
    else:
        yield name, plain(value)
        return
    for key, child in children:
        yield from _leaves(child, key if name is None else f"{name}/{key}", depth + 1)


def plain(value: Any) -> Any:
    """The value as the Writer takes it: an array of numbers, a number, text, bytes, or lists and dicts for JSON."""
    if type(value) is memoryview:
        return bytes(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "SU" else value
    if type(value) in (list, tuple) and set(map(type, value)) <= _NUMBERS:
        return list(value)
    return as_json(value)


def as_json(value: Any) -> Any:
    budget = MAX_JSON_VALUES

    def copy(node: Any, depth: int) -> Any:
        nonlocal budget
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
            return node.tolist()
        if isinstance(node, np.dtype):
            return node.name
        raise ShardsetError(f"it holds a value of type {type(node).__name__}, where only data can be stored.")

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
    """An item for each entry; as one batch if they are small arrays, or dicts of them, and all alike."""
    batch = _stacked([{bare_name: entry} if type(entry) is np.ndarray else entry for entry in entries])
    if batch:
        yield batch
    else:
        yield from (fields_of(entry, bare_name) for entry in entries)


def _stacked(entries: list[Any]) -> Batch | None:
    if set(map(type, entries)) != {dict} or set(map(len, entries)) != {len(entries[0])} or not entries[0]:
        return None
    values, lengths = {}, {}
    for name, first in entries[0].items():
        column = [entry.get(name) for entry in entries]
        if set(map(type, column)) != {np.ndarray} or first.dtype.kind in "SU":
            return None
        try:
            lengths[name] = np.fromiter(map(len, column), np.int64, len(column))
            if lengths[name].mean() * first.itemsize * np.prod(first.shape[1:]) * len(entries[0]) > SMALL_ARRAY_BYTES:
                return None
            values[name] = np.concatenate(column, dtype=first.dtype, casting="no")
        except (TypeError, ValueError):  # The arrays differ in type, rank or trailing axes.
            return None
    return Batch(values, lengths)
