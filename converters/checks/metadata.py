"""Compares the values of a file that belong to no item with its part's metadata, and their types with its `dtypes`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...format import Part, ShardsetError, Store
from ..containers.tree import Tagged, Tree
from ..containers.values import DICT_TAG, LISTS, from_json, plain
from .values import same


def check_attributes(tree: Tree, part: Part, store: Store) -> None:
    dtypes = _under(part.metadata, "dtypes")
    spellings = defaultdict[str, list[str]](list)  # A name that was taken has an @ before it.
    for key in part.metadata if tree.attributes else ():
        spellings[key.lstrip("@")].append(key)
    for name, value in tree.attributes.items():
        keys = spellings[name.lstrip("@")]
        is_kept = any(_is_held(value, part.metadata[key], _under(dtypes, own)) for key in keys for own in keys)
        # Release 0.1.0 did not record the types of Arrow's columns, which their values show well enough.
        if not is_kept and not (name == "types" and "rules" not in store.metadata["conversion"]):
            raise ShardsetError(f"its attribute {name!r} is not in {store.path}, or has another value or type there.")


def has_value(part: Part, name: str) -> bool:
    values = part.metadata.get("values")
    return type(values) is dict and name in values


def check_value(name: str, value: Any, part: Part, store: Store) -> None:
    """Of a value that lies beside a file's columns."""
    dtypes = _under(part.metadata, "dtypes", "values", name)
    if not has_value(part, name) or not _is_held(value, part.metadata["values"][name], dtypes):
        raise ShardsetError(
            f"its value {name!r} is not in {store.path}, or has another value or type there.", field=name
        )


def _is_held(value: Any, found: Any, dtypes: Any) -> bool:
    value = vars(value) if type(value) is Tagged else plain(value)
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        dtype = dtypes or (f"{np.asarray(found).dtype.name}[]" if isinstance(found, int | float) else None)
        return dtype == f"{array.dtype.name}{list(array.shape)}" and same(array, _numbers(found), False)
    if type(value) in LISTS:
        if type(found) is not list or len(found) != len(value):
            return False
        each = dtypes if type(dtypes) is list and len(dtypes) == len(value) else [None] * len(value)
        return all(map(_is_held, value, found, each))
    if isinstance(value, Mapping):
        found = found[DICT_TAG] if type(found) is dict and found.keys() == {DICT_TAG} else found
        alike = type(found) is dict and found.keys() == value.keys()
        return alike and all(_is_held(entry, found[key], _under(dtypes, key)) for key, entry in value.items())
    return dtypes is None and same(value, from_json(found), False)


def _numbers(found: Any) -> Any:
    """With NaN and the infinities, which are text there, as floats."""
    if type(found) is list:
        return list(map(_numbers, found))
    if type(found) is dict:
        return {key: _numbers(entry) for key, entry in found.items()}
    return float(found) if found in ("NaN", "Infinity", "-Infinity") else found


def _under(nest: Any, *keys: str) -> Any:
    for key in keys:
        nest = nest.get(key) if type(nest) is dict else None
    return nest
