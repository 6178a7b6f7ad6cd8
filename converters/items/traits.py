"""The one kind of a field whose values are numbers, text and lists, which needn't all be of one type.

Each value has traits, such as being a list of whole numbers. A field has those of all its values, in every file, and
they alone decide how it is stored. So the result never depends on which value came first. The traits are:

    bool, int, float, text, bytes    holds such a value of Python's
    number <dtype>                   holds such a number of numpy's
    dtype <dtype>, axes <n>          is such an array
    rank <n>, empty <n>              has its entries, or no entries at all, this many lists deep
    negative, unsigned, inexact      holds an integer below 0, above any int64, or that no float64 equals
    uneven                           is an `Uneven`

and those of the constants below.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...format.dtypes import DType
from ..containers.tree import Uneven
from ..containers.values import LISTS, NUMPY_NUMBERS, is_unicode, types_in

Traits = frozenset[str]
NONE = Traits()
IRREGULAR = Traits({"irregular"})  # a value that only JSON can hold
HOLLOW = Traits({"hollow"})  # an array without elements, which fits whatever else the field holds
FOREIGN = Traits({"foreign"})  # a value, such as a tensor, that only the Writer knows what to make of
EXACT_INTEGERS = 2**53
_SORTS = {bool: "bool", int: "int", float: "float", str: "text", bytes: "bytes"}
_SORTS_OF_NUMPY = {"b": "bool", "i": "int", "u": "int", "f": "float"}
_OF_TYPES = _SORTS | {kind: f"number {np.dtype(kind).name}" for kind in NUMPY_NUMBERS}
_INTEGERS = {int, *(kind for kind in NUMPY_NUMBERS if issubclass(kind, np.integer))}


class StoredAs(NamedTuple):
    """`type` is a dtype's name, "text", "bytes" or "json"; or None, to leave each value as it is.

    An empty list has no rank of its own, and takes `rank`.
    """

    type: str | None = None
    rank: int = 0


AS_JSON = StoredAs("json")


@functools.cache
def traits_of_dtype(dtype: DType, axes: int = 0) -> Traits:
    return Traits({f"dtype {dtype.name}", f"axes {axes}"})


def traits_of(value: Any) -> Traits:
    kind = type(value)
    if kind in _OF_TYPES:
        return traits_of_entries([value], 0)
    if kind is np.ndarray or isinstance(value, np.number):
        return traits_of_dtype(value.dtype, value.ndim) if value.size else HOLLOW
    if kind is Uneven:
        return Traits({"uneven"})
    if kind in LISTS:
        return _traits_of_list(value)
    return IRREGULAR if kind is dict else FOREIGN


def traits_of_entries(entries: Sequence[Any], rank: int) -> Traits:
    """`entries` are all that lies `rank` lists deep in some values."""
    types = frozenset(map(type, entries))
    traits = _traits_of_types(types, rank)
    if traits in (IRREGULAR, FOREIGN):
        return traits
    if types == {str} and not all(map(is_unicode, itertools.filterfalse(str.isascii, entries))):
        return IRREGULAR
    if types.isdisjoint(_INTEGERS):
        return traits
    integers = entries if types == {int} else [int(entry) for entry in entries if type(entry) in _INTEGERS]
    return traits | _traits_of_integers(integers)


@functools.lru_cache(maxsize=1024)
def stored_as(traits: Traits) -> StoredAs:
    if "uneven" in traits:
        return AS_JSON
    if "foreign" in traits or traits <= HOLLOW:
        return StoredAs()
    rank = _common_rank(traits)
    if _named(traits, "dtype"):
        return _among_arrays(traits, rank)
    if rank is None:
        return AS_JSON
    sorts = traits.intersection(_SORTS.values())
    if sorts in ({"text"}, {"bytes"}) and not (rank or numbers_in(traits)):
        return StoredAs(min(sorts))
    dtype = _among_floats(traits) or _common_dtype(traits)
    return AS_JSON if dtype is None else StoredAs(dtype, rank)


@functools.lru_cache(maxsize=1024)
def numbers_in(traits: Traits) -> frozenset[str]:
    """The types of numpy's numbers."""
    return _named(traits, "number")


def _traits_of_list(value: Sequence[Any]) -> Traits:
    level, rank = value, 1
    if value and type(value[0]) in LISTS:
        types_in(value)
    while level and LISTS.issuperset(map(type, level)):
        if len(set(map(len, level))) > 1:
            return IRREGULAR
        level, rank = list(itertools.chain.from_iterable(level)), rank + 1
    return traits_of_entries(level, rank)


@functools.lru_cache(maxsize=1024)
def _traits_of_types(types: frozenset[type], rank: int) -> Traits:
    if not types:
        return Traits({f"empty {rank}"})
    if types <= _OF_TYPES.keys():
        return Traits({f"rank {rank}", *(_OF_TYPES[kind] for kind in types)})
    return IRREGULAR if types <= {*_OF_TYPES, *LISTS} or not types.isdisjoint({dict, type(None)}) else FOREIGN


def _traits_of_integers(integers: Sequence[int]) -> set[str]:
    low, high = min(integers), max(integers)
    traits = {"negative"} if low < 0 else set()
    if low < -(2**63) or high >= 2**63:
        traits.add("unsigned" if low >= 0 and high < 2**64 else "irregular")
    if max(-low, high) > EXACT_INTEGERS and ("irregular" in traits or any(float(n) != n for n in integers)):
        traits.add("inexact")
    return traits


def _common_rank(traits: Traits) -> int | None:
    """An empty list fits any lists that are as deep or deeper."""
    ranks, empty = ({int(rank) for rank in _named(traits, word)} for word in ("rank", "empty"))
    rank = max(ranks | empty, default=0)
    return rank if ranks <= {rank} and "irregular" not in traits else None


def _among_arrays(traits: Traits, rank: int | None) -> StoredAs:
    if rank is not None and (dtype := _among_floats(traits)):
        return StoredAs(dtype, rank)
    axes = max(map(int, _named(traits, "axes")))
    return StoredAs(None, axes if "empty 1" in traits and axes > 1 else 0)


def _among_floats(traits: Traits) -> str | None:
    """numpy's one type of float, if Python's numbers may join it."""
    dtypes, sorts = _named(traits, "dtype") | numbers_in(traits), traits.intersection(_SORTS.values())
    fitting = sorts == {"int"} or (sorts == {"int", "float"} and dtypes == {"float64"})
    return min(dtypes) if fitting and len(dtypes) == 1 and "float" in min(dtypes) and "inexact" not in traits else None


def _common_dtype(traits: Traits) -> str | None:
    """One that holds every number exactly."""
    numbers, own = numbers_in(traits), traits.intersection(_SORTS.values())
    sorts = own | {_SORTS_OF_NUMPY[np.dtype(name).kind] for name in numbers}
    if len(numbers) == 1 and not own:
        return min(numbers)
    if sorts == {"bool"}:
        return "bool"
    if sorts == {"int"}:
        return _widest_integer(traits, [*numbers, *["int64"] * len(own)])
    return "float64" if sorts in (set(), {"float"}, {"int", "float"}) and "inexact" not in traits else None


def _widest_integer(traits: Traits, dtypes: Sequence[str]) -> str | None:
    if "unsigned" in traits:
        return None if "negative" in traits else "uint64"
    widest = np.result_type(*dtypes)
    return widest.name if widest.kind in "iu" else "int64"  # numpy takes a float for uint64 beside a signed type.


def _named(traits: Traits, word: str) -> frozenset[str]:
    return frozenset(trait.partition(" ")[2] for trait in traits if trait.startswith(f"{word} "))
