"""The values of a file that belong to no item, as its part's metadata: plain JSON, with their types beside them."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...format.dtypes import Array
from ..containers.tree import Tagged, beside
from ..containers.values import FLOAT_TAG, JSON_DTYPES, LISTS, as_json, plain, types_in

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def as_metadata(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"mean": np.float16([1, 2])}` gives `{"mean": [1.0, 2.0], "dtypes": {"mean": "float16[2]"}}`."""
    readable = {name: _readable(value) for name, value in values.items()}
    if dtypes := dtypes_in(dict(values), _is_json_number):
        return beside({"dtypes": dtypes}, readable)
    return readable


def dtypes_in(value: Any, is_shown: Callable[[Array], bool]) -> Any:
    """Laid out like the value, with the type and shape of each array or number that needs it. None if none does."""
    value = vars(value) if type(value) is Tagged else plain(value)
    if type(value) is dict:
        return {key: inner for key, entry in value.items() if (inner := dtypes_in(entry, is_shown))} or None
    if type(value) in LISTS:
        entries = [dtypes_in(entry, is_shown) for entry in value]
        return entries if any(entries) else None
    if not isinstance(value, np.ndarray | np.generic | float):
        return None
    array = np.asarray(value)
    return None if is_shown(array) else f"{array.dtype.name}{list(array.shape)}"


def _readable(value: Any) -> Any:
    types_in(value)
    return json.loads(json.dumps(as_json(value)), object_hook=_untagged)


def _untagged(tagged: dict[str, Any]) -> Any:
    return next((text for code, text in _NOT_FINITE.items() if tagged == {FLOAT_TAG: code}), tagged)


def _is_json_number(array: Array) -> bool:
    return not array.ndim and array.dtype.name in JSON_DTYPES and math.isfinite(array)
