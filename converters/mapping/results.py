"""What a function returns: a dict of lists, arrays or tensors, which becomes a Batch."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ...format import ShardsetError
from ...format.dtypes import CODES, Array
from ...format.errors import BadValue
from ...format.write.values import elements_of
from ..batch import Batch
from ..containers.values import SCALARS
from ..items.fields import fields_of, named, transposed
from ..options import parents_of
from .records import Records


def columns_of(result: Any) -> dict[str, Any]:
    """Each key's entries, as an array or a list. None stands for no items."""
    if result is None:
        return {}
    if not hasattr(result, "items"):
        raise ShardsetError(f"the function returned a {type(result).__name__}, not a dict with a list for each field.")
    columns = {name: _entries(name, column) for name, column in result.items() if column is not None}
    if len(set(map(len, columns.values()))) > 1:
        counts = {name: len(column) for name, column in columns.items()}
        raise ShardsetError(f"the function returned lists of different lengths, {counts}, so they form no items.")
    return columns


def as_fields(columns: Mapping[str, Any], whole: Collection[str]) -> Batch:
    """Dicts are taken apart, as in a source file, except under the names in `whole`."""
    columns = {**columns, **_without_repeats(columns)}
    fields = named(field for name, column in columns.items() for field in _fields(name, column, whole))
    lengths = {name: lengths for name, (_, lengths) in fields.items() if lengths is not None}
    return Batch({name: values for name, (values, _) in fields.items()}, lengths)


def _without_repeats(columns: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A function that goes through all keys may hand a value back twice: in `meta/lang`, and in `meta`'s dict."""
    repeated = columns.keys() & {parent for name in columns for parent in parents_of(name)}
    if not repeated:
        return {}
    records = Records.of({name: list(column) for name, column in columns.items()}, len(columns[min(repeated)]))
    pairs = {name: zip(columns[name], records.dicts(name), strict=True) for name in repeated}
    return {name: [None if _is_same(value, again) else value for value, again in pairs[name]] for name in repeated}


def _is_same(first: Any, second: Any) -> bool:
    if type(first) is dict and type(second) is dict:
        return first.keys() == second.keys() and all(_is_same(first[key], second[key]) for key in first)
    return first is second


def _entries(name: Any, column: Any) -> Any:
    if not isinstance(name, str):
        raise ShardsetError(f"the function returned the key {name!r}, but a field's name is text.")
    if hasattr(column, "detach") or isinstance(column, np.ma.MaskedArray):
        column = _array(name, column)
    is_one_value = isinstance(column, str | bytes | Mapping | set) or getattr(column, "ndim", 1) == 0
    if is_one_value or not isinstance(column, Iterable):
        raise ShardsetError(
            f"the function returned one {type(column).__name__} for {name!r}, not a list with an entry for each item."
        )
    if hasattr(column, "__array__"):
        array = np.asarray(column)
        # An empty result says nothing of the field's type.
        return array if array.dtype.kind not in "OSUT" and len(array) else array.tolist()
    return column if type(column) is list else list(column)


def _fields(name: str, column: Any, whole: Collection[str]) -> Iterator[tuple[str, tuple[Any, Array | None]]]:
    if type(column) is np.ndarray or _is_plain(column):
        yield name, (column, None)
        return
    if set(map(type, column)) != {np.ndarray}:
        column = [_without_tensors(name, value) for value in column]
    if joined := _end_to_end(column):
        yield name, joined
    else:
        items = [fields_of({name: value}, name, whole) for value in column]
        yield from ((inner, (values, None)) for inner, values in transposed(items).items())


def _is_plain(column: list[Any]) -> bool:
    """Numbers, text, or lists that start with those, as a tokenizer gives. The Settler looks at each entry."""
    types = set(map(type, column))
    if types == {list}:
        return SCALARS.issuperset(type(entry[0]) for entry in column if entry)
    return all(kind in SCALARS or issubclass(kind, np.number | np.bool_) for kind in types)


def _without_tensors(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _without_tensors(name, entry) for key, entry in value.items()}
    if isinstance(value, list | tuple | range):
        if len(value) and all(getattr(entry, "ndim", 0) or hasattr(entry, "detach") for entry in value):
            return _array(name, value)  # The rows of one array.
        return [entry if type(entry) in SCALARS else _without_tensors(name, entry) for entry in value]
    return _array(name, value) if hasattr(value, "detach") else value


def _array(name: str, value: Any) -> Array:
    try:
        return elements_of(value)[1]
    except ShardsetError as error:
        raise BadValue(error.problem, field=name) from None


def _end_to_end(column: list[Any]) -> tuple[Array, Array] | None:
    """Arrays that differ only in length, as one array and those lengths, which the Writer takes much faster."""
    if set(map(type, column)) == {np.ndarray} and column[0].dtype in CODES:
        with suppress(TypeError, ValueError):
            joined = np.concatenate(column, dtype=column[0].dtype, casting="no")
            return joined, np.fromiter(map(len, column), np.int64, len(column))
    return None
