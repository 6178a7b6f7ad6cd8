"""Says where a dataset first differs from its case, and which mistake would make it differ so."""

import json
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np

from ..dtypes import CODES, DTYPES, LADDER, Array, DType, bits, is_integer
from ..read.column import Column
from .cases import spell

_SHOWN = 200  # characters of a value
_REVERSED = "wrong-byte-order", "The bytes are reversed. Store them little-endian."


def meaning(value: Any) -> str:
    """Equal for equal JSON: keys have no order and 1 is 1.0, but unlike in Python, true is not 1."""
    return json.dumps(json.loads(msgspec.json.encode(value), parse_int=float), sort_keys=True)


def contrast(found: Any, wanted: Any, place: str = "") -> str:
    """The smallest part in which two JSON values first differ."""
    if isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        found, wanted = dict(enumerate(found)), dict(enumerate(wanted))
    if isinstance(found, dict) and isinstance(wanted, dict):
        if found.keys() == wanted.keys():
            key = next(key for key in wanted if meaning(found[key]) != meaning(wanted[key]))
            return contrast(found[key], wanted[key], f"{place}[{key!r}]")
        found, wanted = [key for key in found if key not in wanted], [key for key in wanted if key not in found]
        return f"{place and f'at {place}, '}found the extra names {_show(found)}, and not {_show(wanted)}."
    if isinstance(found, str) and isinstance(wanted, str) and max(len(found), len(wanted)) > _SHOWN:
        same = next(at for at, (a, b) in enumerate(zip_longest(found, wanted)) if a != b)
        found, wanted, place = found[same:], wanted[same:], f"{place}[{same}:]"
    return f"{place and f'at {place}, '}found {_show(found)}, expected {_show(wanted)}."


def _show(value: Any) -> str:
    return f"{msgspec.json.encode(value).decode():.{_SHOWN}}"


def excerpt_of_bad_json(text: bytes) -> str:
    """The text around the first mistake of syntax, if there is one."""
    try:
        json.loads(text.decode(errors="replace"), parse_int=str)
    except json.JSONDecodeError as error:
        return f" It goes wrong at the end of: {error.doc[max(0, error.pos - 60) : error.pos + 1]}"
    except RecursionError:
        pass
    return ""


def diagnose(column: Column, found: Array, wanted: Array, origin: int = 0) -> tuple[str, str]:
    """A reason and its detail, where a column's elements are not those wanted. The detail counts from `origin`."""
    found, wanted = found[: len(wanted)], wanted[: len(found)]
    at = int((_bits(found) != _bits(wanted)).argmax())
    shard = column.shards[np.searchsorted(np.cumsum([shard.count for shard in column.shards]), at, "right")]
    [got], [expected] = spell(found[at : at + 1]), spell(wanted[at : at + 1])
    reason, cause = _likely_cause(found, wanted, at, DTYPES[shard.dtype])
    return reason, f"element {at - origin:,} is {got} in {shard.path}, expected {expected}. {cause}".strip()


def _bits(array: Array) -> Array:
    return array.view(bits(array.dtype))


def _likely_cause(found: Array, wanted: Array, at: int, stored: DType) -> tuple[str, str]:
    if (_bits(wanted).byteswap() == _bits(found)).all():
        return _REVERSED
    if (np.sort(_bits(wanted)) == np.sort(_bits(found))).all():
        return "wrong-value", "The right elements are in another order. Check the order of the axes and of the shards."
    if is_integer(wanted.dtype):
        return _integer_cause(found, wanted, at, stored)
    is_float = wanted.dtype.kind != "b"
    return "wrong-value", "Copy a float's bits as an integer: as a float, a NaN or a zero may change." * is_float


def _integer_cause(found: Array, wanted: Array, at: int, stored: DType) -> tuple[str, str]:
    got, expected, limits = int(found[at]), int(wanted[at]), np.iinfo(stored)
    wrapped, clamped = wanted[at].astype(stored), min(max(expected, limits.min), limits.max)
    if got in (int(wrapped), clamped):
        shard = f"That shard is {CODES[stored]}, which holds {limits.min} to {limits.max}."
        return "wrong-narrowing", f"{shard} Its type is too narrow, or a variable before it was."
    if got == int(wrapped.byteswap()):
        return _REVERSED
    if (got - int(float(expected))) % 2**64 == 0:
        return "wrong-value", "It was rounded, as by a double. Parse it as a 64-bit integer."
    for rung in LADDER:
        if (wanted.astype(rung).astype(wanted.dtype) == found).all():
            return "wrong-narrowing", f"It wrapped around, as in a variable of type {rung.name}."
    return "wrong-value", ""
