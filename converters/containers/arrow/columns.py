"""Arrow's columns as arrays where they hold numbers, and as Python's values otherwise."""

import functools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ....format import ShardsetError
from ...batch import Batch, entries
from ...extras import extra
from ...limits import check_depth, check_fields
from ..tree import Uneven
from ..values import from_json

HOLDS_JSON = {b"shardset": b"json"}  # the metadata of a column of text that `export` made of a JSON field


@functools.cache
def pyarrow() -> Any:
    return extra("pyarrow", "arrow")


def has_dictionaries(schema: Any) -> bool:
    return any(map(pyarrow().types.is_dictionary, schema.types))


def decoded(batch: Any) -> Any:
    """With its dictionaries expanded, so that its size is the one that it will have."""
    if not has_dictionaries(batch.schema):
        return batch
    return pyarrow().RecordBatch.from_arrays(list(map(_unwrapped, batch.columns)), batch.schema.names)


def as_batch(batch: Any) -> Batch:
    values, lengths = dict[str, Any](), dict[str, Any]()
    as_json = {column.name for column in batch.schema if column.metadata == HOLDS_JSON}
    for count, (name, column) in enumerate(_columns(batch.schema.names, batch.columns, 0), 1):
        check_fields(count)
        values[name], own_lengths = (_parsed(column), None) if name in as_json else _as_values(column)
        if len(values) < count:
            raise ShardsetError(f"two columns would both become the field {name!r}.")
        if own_lengths is not None:
            lengths[name] = own_lengths
    return Batch(values, lengths)


def _parsed(column: Any) -> list[Any]:
    return [None if text is None else from_json(json.loads(text)) for text in column.to_pylist()]


def _columns(names: Sequence[str], columns: Sequence[Any], depth: int) -> Iterator[tuple[str, Any]]:
    """The members of a struct become the columns `<column>/<member>`. One whose members are all null stays whole."""
    check_depth(depth)
    for name, column in zip(names, map(_unwrapped, columns), strict=True):
        if isinstance(column, pyarrow().StructArray) and column.type.num_fields:
            yield from _columns([f"{name}/{member.name}" for member in column.type], column.flatten(), depth + 1)
            if (hollow := _records_of_nulls(column)).any():
                yield name, pyarrow().array([dict.fromkeys(column.type.names) if is_so else None for is_so in hollow])
        else:
            yield name, column


def _records_of_nulls(column: Any) -> Any:
    members = list(map(_unwrapped, column.flatten()))
    if any(member.null_count <= column.null_count for member in members):  # Without the cost of pyarrow.compute.
        return np.zeros(len(column), bool)
    return np.logical_and.reduce([column.is_valid(), *(member.is_null() for member in members)])


def _unwrapped(column: Any) -> Any:
    """Without the encodings and extensions that only wrap values. A tensor's type holds its shape, so it stays."""
    pa = pyarrow()
    if isinstance(column, pa.DictionaryArray):
        return _unwrapped(column.dictionary_decode())
    if isinstance(column, pa.RunEndEncodedArray):
        return _unwrapped(extra("pyarrow.compute", "arrow").run_end_decode(column))
    if isinstance(column, pa.ExtensionArray) and not isinstance(column, pa.FixedShapeTensorArray):
        return _unwrapped(column.storage)
    return column


def _as_values(column: Any) -> tuple[Any, Any]:
    """One array, with lengths if the rows are lists; or else a list of each row's value."""
    if not _holds_numbers(column.type):
        return python_rows(column), None
    if column.null_count:
        return _with_nulls(column, lambda valid: entries(*_as_values(valid))), None
    if (array := _regular(column)) is not None:
        return array, None
    if not _is_list(column.type):  # Tensors with nulls among their elements.
        return list(map(Uneven, python_rows(column))), None
    if (array := _regular(column.flatten())) is not None:
        return array, column.value_lengths().to_numpy()
    arrays = [_regular(row.values) for row in column]
    if any(array is None for array in arrays):
        return list(map(Uneven, python_rows(column))), None
    return arrays, None


def _with_nulls(column: Any, convert: Callable[[Any], Any]) -> list[Any]:
    rows = iter(convert(column.drop_null()) if column.null_count < len(column) else ())
    return [next(rows) if valid else None for valid in column.is_valid().to_pylist()]


def _is_list(kind: Any) -> bool:
    pa = pyarrow()
    return type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def _holds_numbers(kind: Any) -> bool:
    types = pyarrow().types
    if isinstance(kind, pyarrow().BaseExtensionType):
        return _holds_numbers(kind.storage_type)
    if _is_list(kind) or types.is_dictionary(kind):
        return _holds_numbers(kind.value_type)
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def _regular(column: Any) -> Any:
    """A column of numbers as one array, if it has no nulls, and its lists are equally long at each depth."""
    column = _unwrapped(column)
    if column.null_count:
        return None
    if isinstance(column, pyarrow().FixedShapeTensorArray):
        flat = _regular(column.storage)
        return None if flat is None else _as_tensors(flat, column.type)
    if not _is_list(column.type):
        return column.to_numpy(zero_copy_only=False)
    sizes = column.value_lengths().to_numpy()
    if (sizes != sizes[:1]).any() or (inner := _regular(column.flatten())) is None:
        return None
    size = getattr(column.type, "list_size", int(sizes[:1].sum()))
    return inner.reshape(len(column), size, *inner.shape[1:])


def _as_tensors(flat: Any, kind: Any) -> Any:
    """pyarrow's own method is wrong for some permutations."""
    axes = kind.permutation or range(len(kind.shape))
    return flat.reshape(len(flat), *kind.shape).transpose(0, *(1 + axis for axis in axes))


def python_rows(column: Any) -> list[Any]:
    """Each row as Python's own values. Times and decimals are text, and a map is a list of pairs."""
    pa, column = pyarrow(), _unwrapped(column)
    kind = column.type
    if pa.types.is_interval(kind):
        return [row and list(row) for row in column.to_pylist()]
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return _as_text(column)
    if not (pa.types.is_nested(kind) or isinstance(column, pa.FixedShapeTensorArray)) or pa.types.is_union(kind):
        return list(column.to_pylist())
    if column.null_count:
        return _with_nulls(column, python_rows)
    if isinstance(column, pa.FixedShapeTensorArray):
        flat = np.array(python_rows(column.storage), object).reshape(len(column), math.prod(kind.shape))
        return list(_as_tensors(flat, kind).tolist())
    if isinstance(column, pa.StructArray):
        members = dict(zip((member.name for member in kind), map(python_rows, column.flatten()), strict=True))
        if len(members) < kind.num_fields:
            raise ShardsetError(f"two members of {kind} have the same name.")
        return [{name: values[row] for name, values in members.items()} for row in range(len(column))]
    if isinstance(column, pa.MapArray):
        offsets = column.offsets.to_numpy()
        pairs = python_rows(column.values[offsets[0] : offsets[-1]])
        return list(entries([list(pair.values()) for pair in pairs], np.diff(offsets)))
    return list(entries(python_rows(column.flatten()), column.value_lengths().to_numpy()))


def _as_text(column: Any) -> list[str | None]:
    pa, kind = pyarrow(), column.type
    if pa.types.is_duration(kind):
        return [None if count is None else f"{count}{kind.unit}" for count in column.view(pa.int64()).to_pylist()]
    if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        return list(column.cast(pa.string()).to_pylist())
    # Arrow prints the years that it can, and numpy the rest, in UTC.
    times = column.to_numpy(zero_copy_only=False)
    far = np.abs(times.astype("M8[Y]").astype(np.int64)) > 30_000
    near = column.filter(pa.array(~far)).cast(pa.string()).to_pylist()
    texts = np.full(len(column), None, object)
    texts[~far], texts[far] = (
        near,
        np.datetime_as_string(times[far], timezone="UTC" if getattr(kind, "tz", None) else "naive").tolist(),
    )
    return list(texts)
