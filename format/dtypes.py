"""The element types, the ladder of integer widths, and checked casts."""

import functools
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .errors import BadValue, UsageError, suggest

Array = NDArray[Any]
Ints = NDArray[np.int64]
DType = np.dtype[Any]

DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(np.bool_),
    "U8": np.dtype(np.uint8),
    "I8": np.dtype(np.int8),
    "U16": np.dtype(np.uint16),
    "I16": np.dtype(np.int16),
    "U32": np.dtype(np.uint32),
    "I32": np.dtype(np.int32),
    "U64": np.dtype(np.uint64),
    "I64": np.dtype(np.int64),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "F16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F32": np.dtype(np.float32),
    "F64": np.dtype(np.float64),
    "C64": np.dtype(np.complex64),
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
LADDER = tuple(DTYPES[code] for code in ("U8", "I8", "U16", "I16", "U32", "I32", "U64", "I64"))
_RANGES = {dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) for dtype in LADDER}
_BY_NAME = {dtype.name: dtype for dtype in DTYPES.values()} | {code.lower(): dtype for code, dtype in DTYPES.items()}
_BY_NAME |= {"int": DTYPES["I64"], "float": DTYPES["F64"]}


def as_dtype(spec: object) -> DType:
    """The numpy dtype for a numpy or torch dtype, or for a name such as "bfloat16" or "BF16"."""
    name = np.dtype(spec).name if isinstance(spec, type | np.dtype) else str(spec).removeprefix("torch.").lower()
    if name not in _BY_NAME:
        raise UsageError(f"shardset has no dtype {name!r}.{suggest(name, (dtype.name for dtype in CODES))}")
    return _BY_NAME[name]


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def holds(dtype: DType, low: int, high: int) -> bool:
    """Whether an integer dtype holds every value from `low` to `high`."""
    return _RANGES[dtype][0] <= low and high <= _RANGES[dtype][1]


@functools.cache
def can_store(stored: DType, logical: DType) -> bool:
    """Whether a shard of type `stored` may serve a column of type `logical`."""
    return stored == logical or (is_integer(stored) and is_integer(logical) and holds(logical, *_RANGES[stored]))


def narrowest(low: int, high: int, logical: DType) -> DType:
    """The first type on the ladder that holds the range and may serve a column of type `logical`."""
    return next(dtype for dtype in LADDER if holds(dtype, low, high) and can_store(dtype, logical))


def bits(dtype: DType) -> DType:
    """The unsigned type of the same width: copies through it keep NaN payloads, and numba and torch accept it."""
    return np.dtype(f"u{dtype.itemsize}")


def cast(array: Array, dtype: DType) -> Array:
    """`array` as `dtype`. Floats may round to another float type; any other change of a value is an error."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise BadValue(f"complex values can't be cast to {dtype.name}.")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if dtype.kind in "iub":
            # The way back alone would miss a wrap between signed and unsigned, and a float that saturates.
            lost = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
            if is_integer(dtype) and array.dtype.kind not in "iub":
                lost |= array.astype(np.float64) >= float(_RANGES[dtype][1] + 1)
        elif is_integer(array.dtype):
            # As float64, the rounded values are exact, but the integers may not be: hence the way back.
            wide = result.real.astype(np.float64)
            lost = (
                ~(wide < float(np.iinfo(array.dtype).max + 1)) | (wide != array) | (wide.astype(array.dtype) != array)
            )
        else:
            lost = ~np.isfinite(result)
            if lost.any():
                lost &= np.isfinite(array) | (np.isnan(result) != np.isnan(array))
    if lost.any():
        raise BadValue(f"{dtype.name} can't hold the value {array[lost].flat[0]}. Choose a wider dtype.")
    return result


def largest(numbers: Ints) -> int:
    """0 if there is none. A negative number counts as larger than any count."""
    unsigned = numbers.view(np.uint64)
    if numbers.size > 4096:
        return int(unsigned.T.max())  # pairs that overlap in memory are slow to take row by row
    return int(unsigned.item(unsigned.argmax())) if numbers.size else 0  # for a few, `max` is far slower
