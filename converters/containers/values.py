"""A container's values as the Writer, or JSON metadata, takes them."""

import json
from typing import Any

import numpy as np

from ...format import ShardsetError
from ..limits import MAX_JSON_VALUES, check_depth

NUMBERS = {bool, int, float}


class HoldsArray(ShardsetError):
    """JSON would lose an array's type."""


def plain(value: Any) -> Any:
    """The value as the Writer takes it: an array of numbers, a number, text, bytes, or lists and dicts for JSON."""
    if type(value) in (memoryview, bytes):
        return bytes(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "SU" else value
    if type(value) in (list, tuple) and set(map(type, value)) <= NUMBERS:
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
            raise HoldsArray("a list holds arrays where one value is expected.")
        budget -= 1 + (len(node) // 256 if type(node) is str else getattr(node, "size", 0))
        check_depth(depth)
        if budget < 0:
            raise ShardsetError(f"a value outside any array has more than {MAX_JSON_VALUES:,} entries.")
        if node is None or type(node) in (*NUMBERS, str):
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
