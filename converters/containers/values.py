"""The leaves of a tree: the forms that all containers bring them into, and how JSON holds what it has no word for."""

import base64
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...format import ShardsetError
from ...format.dtypes import Array
from ..limits import check_depth, check_repeats
from .tree import LazyArray, Tagged, Uneven

NUMBERS = frozenset({bool, int, float})
SCALARS = NUMBERS | {str, bytes, type(None)}
LISTS = frozenset({list, tuple, Uneven})
NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefd")
JSON_DTYPES = "bool", "int64", "float64"  # those that JSON's own numbers stand for
ARRAYS = frozenset({np.ndarray, LazyArray, Tagged})
BYTES_TAG, FLOAT_TAG, TEXT_TAG, DICT_TAG = TAGS = "$bytes", "$float", "$text", "$dict"
_NESTS = LISTS | {dict}


def from_numpy(array: Array) -> Any:
    """An array of records becomes a dict of arrays, and times become text that shows their unit."""
    if array.dtype.names is not None:
        return {name: from_numpy(array[name]) for name in array.dtype.names}
    if array.dtype.kind == "M":
        return np.asarray(np.datetime_as_string(array.astype(array.dtype.newbyteorder("="))))
    if array.dtype.kind == "m":
        unit, step = np.datetime_data(array.dtype)
        counts = array.astype(np.int64)
        texts = ["NaT" if count == -(2**63) else f"{count * step}{unit}" for count in counts.ravel().tolist()]
        return np.array(texts, str).reshape(array.shape)
    return array


def plain(value: Any) -> Any:
    """A leaf, in memory: an array of numbers, or Python's own values."""
    if type(value) is LazyArray:
        value = value[:]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "SU" else value
    if isinstance(value, np.dtype):
        return value.name
    return bytes(value) if type(value) is memoryview else value


def types_in(value: Any) -> set[type]:
    """The types at every depth of a list or dict. It refuses one that is endless, or far larger than its file."""
    found, level, repeats = set[type](), [value] if type(value) in _NESTS else [], 0
    for depth in itertools.count(1):
        check_depth(depth)
        repeats += sum(map(len, level)) - sum(map(len, {id(nest): nest for nest in level}.values()))
        check_repeats(repeats)
        entries = [entry for nest in level for entry in (nest.values() if type(nest) is dict else nest)]
        types = set(map(type, entries))
        found |= types
        if types.isdisjoint(_NESTS):
            break
        level = [entry for entry in entries if type(entry) in _NESTS]
    return found


def as_json(value: Any) -> Any:
    """As strict JSON. What that has no word for becomes a dict with one of the `TAGS`, which `from_json` undoes.

    The value must have passed `types_in`.
    """
    if type(value) is int or (type(value) is str and value.isascii()):
        return value
    value = plain(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and not math.isfinite(value):
        return {FLOAT_TAG: str(value)}
    if isinstance(value, str) and not is_unicode(value):
        return {TEXT_TAG: base64.b64encode(value.encode(errors="surrogatepass")).decode()}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, bytes | bytearray):
        return {BYTES_TAG: base64.b64encode(value).decode()}
    if isinstance(value, list | tuple):
        return [as_json(entry) for entry in value]
    if isinstance(value, Mapping):
        copy = {key: as_json(entry) for key, entry in value.items()}
        return {DICT_TAG: copy} if len(copy) == 1 and next(iter(copy)) in TAGS else copy
    if isinstance(value, Tagged):
        types_in(value.attributes)
        return {"value": as_json(value.value), "attributes": as_json(value.attributes)}
    if isinstance(value, complex):
        return {"real": as_json(value.real), "imag": as_json(value.imag)}
    raise ShardsetError(f"it holds a value of type {type(value).__name__} where that can't be stored.")


def from_json(value: Any) -> Any:
    """A JSON field's value, with the bytes, NaNs, infinities and broken text that the source had there."""
    if isinstance(value, list):
        return [from_json(entry) for entry in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {BYTES_TAG}:
        return base64.b64decode(value[BYTES_TAG])
    if value.keys() == {FLOAT_TAG}:
        return float(value[FLOAT_TAG])
    if value.keys() == {TEXT_TAG}:
        return base64.b64decode(value[TEXT_TAG]).decode(errors="surrogatepass")
    entries = value[DICT_TAG] if value.keys() == {DICT_TAG} else value
    return {key: from_json(entry) for key, entry in entries.items()}


def is_unicode(text: str) -> bool:
    """Python's strings and JSON's may hold half of a surrogate pair, as scraped text that was cut short often does."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def text_or_bytes(data: bytes | memoryview) -> str | bytes:
    """For containers whose strings don't say which they are."""
    try:
        return str(data, "utf-8")
    except UnicodeDecodeError:
        return bytes(data)
