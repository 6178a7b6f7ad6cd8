"""The one kind of a field whose values are Python's own, which have no type to keep.

Each value has traits, such as being a list of whole numbers. A field has those of all its values, in every file, and
they alone decide how it is stored. So the result never depends on which value came first.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...format.dtypes import DType
from ..containers.tree import Uneven
from ..containers.values import LISTS, is_unicode, types_in

Traits = frozenset[str]
NONE = Traits()
IRREGULAR = Traits({"irregular"})
HOLLOW = Traits({"hollow"})  # an array without elements, which fits whatever else the field holds
FOREIGN = Traits({"foreign"})  # a value, such as a tensor, that only the Writer knows what to make of
_SORTS = {bool: "bool", int: "int", float: "float", str: "text", bytes: "bytes"}
EXACT_INTEGERS = 2**53


class StoredAs(NamedTuple):
    """`type` is a dtype's name, "text", "bytes" or "json"; or None, to leave each value as it is."""

    type: str | None = None
    rank: int = 0


@functools.cache
def traits_of_dtype(dtype: DType) -> Traits:
    return Traits({f"dtype {dtype.name}"})


@functools.cache
def _traits_of_tokens(rank: int) -> Traits:
    return Traits({f"rank {rank}", "int"})


def traits_of(value: Any) -> Traits:
    kind = type(value)
    if kind is np.ndarray or isinstance(value, np.number | np.bool_):
        return traits_of_dtype(value.dtype) if value.size else HOLLOW
    if kind in _SORTS:
        return traits_of_entries([value], 0)
    if kind is Uneven:
        return Traits({"uneven"})
    if kind not in LISTS:
        return IRREGULAR if kind is dict else FOREIGN
    level, rank = value, 1
    if value and type(value[0]) in LISTS:
        types_in(value)
    while level and LISTS.issuperset(map(type, level)):
        if len(set(map(len, level))) > 1:
            return IRREGULAR
        level, rank = list(itertools.chain.from_iterable(level)), rank + 1
    return traits_of_entries(level, rank)


def traits_of_entries(entries: Sequence[Any], rank: int) -> Traits:
    """`entries` are all that lies `rank` lists deep in some values."""
    types = set(map(type, entries))
    if not types:
        return Traits({f"empty {rank}"})
    if not types <= _SORTS.keys():
        return IRREGULAR if types <= {*_SORTS, *LISTS, dict, type(None)} else FOREIGN
    if types == {int} and min(entries) >= 0 and max(entries) <= EXACT_INTEGERS:
        return _traits_of_tokens(rank)
    traits = {f"rank {rank}", *(_SORTS[kind] for kind in types)}
    if types == {str} and not all(map(is_unicode, itertools.filterfalse(str.isascii, entries))):
        traits.add("irregular")
    if int in types:
        integers = entries if len(types) == 1 else [entry for entry in entries if type(entry) is int]
        low, high = min(integers), max(integers)
        if low < 0:
            traits.add("negative")
        if low < -(2**63) or high >= 2**63:
            traits.add("unsigned" if low >= 0 and high < 2**64 else "irregular")
        if max(-low, high) > EXACT_INTEGERS and ("irregular" in traits or any(float(n) != n for n in integers)):
            traits.add("inexact")
    return Traits(traits)


@functools.lru_cache(maxsize=1024)
def stored_as(traits: Traits) -> StoredAs:
    dtypes, ranks, empty = (_named(traits, word) for word in ("dtype", "rank", "empty"))
    sorts, rank = traits & set(_SORTS.values()), max(map(int, ranks | empty), default=0)
    regular = len(ranks) <= 1 and ranks <= {str(rank)} and not (empty and ranks == {"0"}) and "irregular" not in traits
    if "uneven" in traits:
        return StoredAs("json")
    if "foreign" in traits or traits <= HOLLOW:
        return StoredAs()
    if dtypes:
        fitting = sorts == {"int"} or (sorts == {"int", "float"} and dtypes == {"float64"})
        among_floats = regular and fitting and len(dtypes) == 1 and "float" in min(dtypes) and "inexact" not in traits
        return StoredAs(min(dtypes), rank) if among_floats else StoredAs()
    if not regular:
        return StoredAs("json")
    if sorts in ({"text"}, {"bytes"}) and not rank:
        return StoredAs(min(sorts))
    if sorts == {"bool"}:
        return StoredAs("bool", rank)
    if sorts == {"int"} and not traits >= {"unsigned", "negative"}:
        return StoredAs("uint64" if "unsigned" in traits else "int64", rank)
    if sorts in (set(), {"float"}, {"int", "float"}) and "inexact" not in traits:
        return StoredAs("float64", rank)
    return StoredAs("json")


def _named(traits: Traits, word: str) -> set[str]:
    return {trait.partition(" ")[2] for trait in traits if trait.startswith(f"{word} ")}
