"""A dataset's fields as Arrow columns, in types that Parquet has."""

import json
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ...format import Field
from ...format.dtypes import Array, DType, Ints
from ..containers.arrow.columns import HOLDS_JSON
from ..containers.stored import FieldRun
from ..extras import extra

MOST_SMALL = 2**31 - 1  # the entries that 32-bit offsets reach


def schema_of(fields: Collection[Field]) -> Any:
    pa = extra("pyarrow", "arrow")
    columns = [pa.field(f.name, _type_of(f), metadata=HOLDS_JSON if f.kind == "json" else None) for f in fields]
    return pa.schema(columns, _for_pandas(fields))


def table_of(fields: Collection[Field], schema: Any, items: range) -> Any:
    columns = [_column(FieldRun.read(field, items), kind) for field, kind in zip(fields, schema.types, strict=True)]
    return extra("pyarrow", "arrow").Table.from_arrays(columns, schema=schema)


def changes_of_type(fields: Collection[Field]) -> Iterator[str]:
    """Notes for the summary."""
    for field in fields:
        if field.kind == "json":
            yield f"{field.name} is written as JSON text."
        elif field.dtype.kind == "c":
            yield f"Parquet has no complex numbers, so in {field.name} each is two float32: real and imaginary."
        elif _element(field) != field.dtype:
            yield f"Parquet has no {field.dtype.name}, so {field.name} is widened to float32."


def _element(field: Field) -> DType:
    is_known = field.dtype.kind in "iub" or field.dtype.name.removeprefix("float") in ("16", "32", "64")
    return field.dtype if is_known else np.dtype(np.float32)


def _type_of(field: Field) -> Any:
    """The large types are for a column that could not be read in one piece without them."""
    pa, is_large = extra("pyarrow", "arrow"), 2 * len(field.values) > MOST_SMALL
    if field.kind == "bytes":
        return pa.large_binary() if is_large else pa.binary()
    if field.kind != "array":
        return pa.large_string() if is_large else pa.string()
    kind = pa.from_numpy_dtype(_element(field))
    for axis, size in reversed(list(enumerate(field.shape + (2,) * (field.dtype.kind == "c")))):
        # Not every pyarrow reads back a list of a fixed size that is null or empty.
        is_fixed = size and (axis or field.presence is None)
        kind = pa.list_(kind, size) if is_fixed else (pa.large_list if is_large else pa.list_)(kind)
    return kind


def _for_pandas(fields: Collection[Field]) -> dict[str, str] | None:
    """Unless told otherwise, pandas turns integers with nulls among them into floats, and so rounds them."""
    optional = [f for f in fields if f.presence is not None and not f.shape and f.dtype.kind in "iub"]
    names = [f.dtype.name.replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean") for f in optional]
    columns = [
        {"name": f.name, "field_name": f.name, "pandas_type": f.dtype.name, "numpy_type": name, "metadata": None}
        for f, name in zip(optional, names, strict=True)
    ]
    return {"pandas": json.dumps({"index_columns": [], "column_indexes": [], "columns": columns})} if columns else None


def _column(run: FieldRun, kind: Any) -> Any:
    pa, field = extra("pyarrow", "arrow"), run.field
    if field.kind != "array":
        return _strings(run, kind)
    elements, shapes = run.elements, run.shapes
    if field.dtype.kind == "c":
        elements, shapes = elements.view(np.float32), np.column_stack([shapes, 2 * run.present])
    elements = elements.astype(_element(field), copy=False)
    if shapes.shape[1]:
        return _lists(pa.array(elements), kind, shapes, np.ones(len(shapes), np.int64), ~run.present)
    scalars = np.zeros(len(shapes), elements.dtype)
    scalars[run.present] = elements
    return pa.array(scalars, mask=~run.present)


def _lists(elements: Any, kind: Any, shapes: Ints, counts: Ints, absent: Array | None = None) -> Any:
    """Each item has `counts` lists at this depth, and `shapes` are its axes from here on."""
    pa = extra("pyarrow", "arrow")
    if not shapes.shape[1]:
        return elements
    inner = _lists(elements, kind.value_type, shapes[:, 1:], counts * shapes[:, 0])
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(inner, type=kind)
    lists = pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray
    mask = None if absent is None else pa.array(absent)
    return lists.from_arrays(pa.array(_ends(np.repeat(shapes[:, 0], counts))), inner, kind, mask=mask)


def _strings(run: FieldRun, kind: Any) -> Any:
    pa, field, lengths, data = extra("pyarrow", "arrow"), run.field, run.lengths, run.elements
    if field.kind == "json" and (empty := run.present & (lengths == 0)).any():  # No bytes stand for an empty list.
        data = np.insert(data, np.repeat(_ends(lengths)[:-1][empty], 2), list(b"[]") * int(empty.sum()))
        lengths = lengths + 2 * empty
    buffers = map(pa.py_buffer, (np.packbits(run.present, bitorder="little"), _ends(lengths), data))
    # The cast checks that text is UTF-8.
    return pa.Array.from_buffers(pa.large_binary(), len(lengths), list(buffers)).cast(kind)


def _ends(lengths: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths)])
