"""Reads one sample with numpy. It does what the gather does for a batch, but with next to no fixed cost."""

import math
from typing import Any

import numpy as np

from ...format.dtypes import Array
from ...format.read.column import Column
from ..gather.kernel import COUNTING
from .buffers import as_numpy, copied, pooled, to_tensor
from .casts import converted
from .plan import cumulative
from .spans import Output, Spans, no_pad_error


def read_one(key: str, output: Output, spans: Any, column: Column | None) -> Any:
    """One key's value, from the `Spans` of one sample. Without a `column`, they are generated."""
    if column is not None and spans.owner is None and not spans.stored and output.form == "array":
        count, row, extent = spans.count, output.row_size, spans.extent
        if count == math.prod(extent):  # one run of rows with no padding, as most values are
            rows = column.borrow(spans.start * row, (spans.start + count) * row)
            tensor = copied(
                rows.reshape(extent + output.row) if output.row or len(extent) != 1 else rows, output.gathered
            )
            return converted(tensor, output, key) if output.is_cast else tensor
    if output.form == "cu_seqlens":
        return cumulative(spans.start)
    if output.form == "encoded" and column is not None:
        return (
            output.pad
            if spans.absent
            else output.decode(column.borrow(spans.start, spans.start + spans.count).tobytes())
        )
    if column is None and not spans.extent and spans.count:
        return to_tensor(np.array(spans.start, output.dtype).reshape(()))
    return _padded(key, output, spans, column)


def _padded(key: str, output: Output, spans: Spans, column: Column | None) -> Any:
    tensor = pooled(tuple(map(int, spans.extent)) + output.row, output.dtype)
    out = as_numpy(tensor, output.dtype)
    if output.pad is None and np.sum(spans.count) < math.prod(spans.extent):
        raise no_pad_error(key, output.dtype)
    out[...] = output.pad or 0
    if len(spans.extent) > 1:
        content = spans.content or spans.extent
        if spans.count:
            out[tuple(map(slice, content))] = (
                spans.start if column is None else _cast(_box(output, spans, column), output, key)
            )
        return tensor
    starts, counts, offsets = _as_lists(spans)
    out = out if spans.extent else out[None]
    for start, count, offset in zip(starts, counts, offsets, strict=True):
        if column is None:
            out[offset : offset + count] = np.arange(start, start + count) if spans.source == COUNTING else start
        elif count:
            rows = column.borrow(start * output.row_size, (start + count) * output.row_size)
            out[offset : offset + count] = _cast(rows.reshape(count, *output.row), output, key)
    return tensor


def _as_lists(spans: Spans) -> list[list[int]]:
    count = 1 if spans.owner is None else len(spans.owner)
    return [x.tolist() if isinstance(x, np.ndarray) else [x] * count for x in (spans.start, spans.count, spans.offset)]


def _box(output: Output, spans: Any, column: Column) -> Array:
    """A cut from a value of several axes."""
    rows = column.borrow(spans.start * output.row_size, (spans.start + spans.reach()) * output.row_size)
    whole = (spans.stored or spans.extent) + output.row
    strides = [math.prod(whole[axis + 1 :]) * rows.itemsize for axis in range(len(whole))]
    return np.ndarray((spans.content or spans.extent) + output.row, rows.dtype, rows, strides=strides)


def _cast(rows: Array, output: Output, key: str) -> Array:
    return as_numpy(converted(copied(rows, output.gathered), output, key), output.dtype) if output.is_cast else rows
