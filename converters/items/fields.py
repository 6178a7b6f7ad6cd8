"""How one item's values are named, and how many items become columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...format import ShardsetError
from ..batch import Batch, Item, dicts_of
from ..containers.tree import Tagged
from ..containers.values import ARRAYS, LISTS, NUMPY_NUMBERS, SCALARS, plain, types_in
from ..limits import check_depth, check_fields

_PLAIN = SCALARS | NUMPY_NUMBERS | LISTS | {dict}
STACKED_BYTES = 1 << 24
SHORT_BATCH = 100  # The Writer takes fewer items faster one by one.
SPARSE = 4  # Items go one by one if they have fewer than one in this many of the fields.


def fields_of(value: Any, bare: str, whole: Collection[str] = ()) -> dict[str, Any]:
    """`{"a": {"b": x}, "c": (y, z)}` has the fields `a/b`, `c/0` and `c/1`. Anything else is the field `bare`.

    A list is taken apart only if it holds arrays, and the values named in `whole` never are.
    """
    fields: dict[str, Any] = {}
    _add_leaves(fields, value, None, bare, whole, 0)
    return fields


def named(leaves: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, leaf in leaves:
        _add(fields, name, leaf)
        check_fields(len(fields))
    return fields


def branches(value: Any, name: str | None, bare: str) -> Iterable[tuple[str | None, Any]]:
    """The children of a dict, list or tagged value, each with its full name."""
    if type(value) is Tagged:
        return [(name, value.value), *((f"{name or bare}@{key}", child) for key, child in value.attributes.items())]
    children = value.items() if type(value) is dict else [(str(place), child) for place, child in enumerate(value)]
    return children if name is None else [(f"{name}/{key}", child) for key, child in children]


def _add(fields: dict[str, Any], name: str, leaf: Any) -> None:
    if name in fields:
        raise ShardsetError(f"two keys would both become the field {name!r}.")
    fields[name] = leaf


def _add_leaves(
    fields: dict[str, Any], value: Any, name: str | None, bare: str, whole: Collection[str], depth: int
) -> None:
    kind, inside = type(value), _types_in_list(value) if type(value) in LISTS else set()
    # A record of nothing but nulls stays whole: taken apart, it would leave no trace.
    is_record = kind is dict and (name is None or any(child is not None for child in value.values()))
    if name in whole or not (kind is Tagged or is_record or not ARRAYS.isdisjoint(inside)):
        _add(fields, bare if name is None else name, plain(value) if inside <= _PLAIN else _all_plain(value))
        return
    check_depth(depth + 1)
    for child_name, child in branches(value, name, bare):
        is_ready = type(child) in SCALARS or (type(child) is np.ndarray and child.dtype.kind not in "SU")
        if is_ready and child_name is not None:
            _add(fields, child_name, child)
        else:
            _add_leaves(fields, child, child_name, bare, whole, depth + 1)
    if inside and value[-1] is None:  # A None has no field, so nothing else would show where the list ends.
        _add(fields, "@length" if name is None else f"{name}/@length", len(value))
    check_fields(len(fields))


def _types_in_list(value: Sequence[Any]) -> set[type]:
    types = set(map(type, value))
    return types if types <= SCALARS else types_in(value)


def _all_plain(value: Any) -> Any:
    if type(value) in LISTS:
        return list(map(_all_plain, value))
    if type(value) is dict:
        return {key: _all_plain(entry) for key, entry in value.items()}
    return plain(value)


def items_of(run: list[Any], bare: str, whole: Collection[str]) -> Iterator[Item | Batch]:
    """An item for each entry, where a Batch stands for several; as one batch if they are small and much alike."""
    run = [{bare: entry} if type(entry) is np.ndarray else entry for entry in run]
    if batch := _stacked(run):
        yield batch
        return
    run = [item for entry in run for item in (dicts_of(entry) if _is_short_batch(entry) else [entry])]
    items = [entry if type(entry) is Batch else fields_of(entry, bare, whole) for entry in run]
    dicts = [item for item in items if type(item) is dict]
    names = set[str]().union(*dicts)
    if len(dicts) == len(items) and 0 < len(names) * len(dicts) <= SPARSE * sum(map(len, dicts)):
        yield Batch(transposed(dicts))
    else:
        yield from items


def _is_short_batch(entry: Any) -> bool:
    return type(entry) is Batch and max(entry.counts().values()) < SHORT_BATCH


def transposed(items: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each field's values, with None where an item has none."""
    names = dict.fromkeys(name for keys in dict.fromkeys(map(tuple, items)) for name in keys)
    check_fields(len(names))
    return {name: [item.get(name) for item in items] for name in names}


def _stacked(run: list[Any]) -> Batch | None:
    """Dicts of nothing but arrays, and batches of them, joined without a look at each."""
    dicts = [entry.values if type(entry) is Batch else entry for entry in run]
    if set(map(type, dicts)) != {dict} or set(map(len, dicts)) != {len(dicts[0])} or not dicts[0]:
        return None
    values, lengths = {}, {}
    for name, first in dicts[0].items():
        column: list[Any] = [each.get(name) for each in dicts]
        if set(map(type, column)) != {np.ndarray} or first.dtype.kind in "SU":
            return None
        if sum(array.nbytes for array in column) * len(dicts[0]) > STACKED_BYTES:
            return None
        try:
            values[name] = np.concatenate(column, dtype=first.dtype, casting="no")
        except (TypeError, ValueError):  # The arrays differ in type, rank or trailing axes.
            return None
        each = (entry.lengths[name] if type(entry) is Batch else (len(entry[name]),) for entry in run)
        lengths[name] = np.concatenate(list(each))
    return Batch(values, lengths)
