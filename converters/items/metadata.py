"""The values of a file that belong to no item, as its part's metadata: plain JSON, with their types beside them."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..containers.tree import Tagged, beside
from ..containers.values import FLOAT_TAG, LISTS, as_json, plain

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_TYPES_OF_JSON = "bool", "int64", "float64"


def as_metadata(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"mean": np.float16([1, 2])}` gives `{"mean": [1.0, 2.0], "dtypes": {"mean": "float16[2]"}}`."""
    readable = {name: json.loads(json.dumps(as_json(value)), object_hook=_readable) for name, value in values.items()}
    if dtypes := _dtypes(dict(values)):
        return beside({"dtypes": dtypes}, readable)
    return readable


def _readable(tagged: dict[str, Any]) -> Any:
    return next((text for code, text in _NOT_FINITE.items() if tagged == {FLOAT_TAG: code}), tagged)


def _dtypes(value: Any) -> Any:
    """Laid out like the value, with a type and shape wherever JSON does not show them. None if it shows all."""
    value = vars(value) if type(value) is Tagged else plain(value)
    if type(value) is dict:
        return {key: inner for key, entry in value.items() if (inner := _dtypes(entry))} or None
    if type(value) in LISTS:
        entries = list(map(_dtypes, value))
        return entries if any(entries) else None
    if not isinstance(value, np.ndarray | np.generic | float):
        return None
    array = np.asarray(value)
    is_shown = not array.ndim and array.dtype.name in _TYPES_OF_JSON and math.isfinite(array)
    return None if is_shown else f"{array.dtype.name}{list(array.shape)}"
