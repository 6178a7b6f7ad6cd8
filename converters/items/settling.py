"""Brings each value into the one form in which its field is stored."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...format import ShardsetError
from ...format.dtypes import Array, as_dtype
from ...format.errors import BadValue
from ...format.write.values import JsonText, encode_json
from ..batch import Batch, Item, entries
from ..containers.values import LISTS, SCALARS, as_json, types_in
from .traits import (
    EXACT_INTEGERS,
    HOLLOW,
    NONE,
    StoredAs,
    Traits,
    stored_as,
    traits_of,
    traits_of_dtype,
    traits_of_entries,
)

_JSON = StoredAs("json")
_AS_IT_IS = None, "text", "bytes"


class Settler:
    """Starts from the `traits` known so far, and learns more.

    Once a field turns out to need another form than its earlier values were given, it is `outdated`: the caller goes on
    to learn the rest, and starts again with all the traits. `declared` are the casts, which settle their fields.
    """

    def __init__(self, traits: Mapping[str, Traits], declared: Mapping[str, str]) -> None:
        self.traits, self.declared = dict(traits), declared
        self.used: dict[str, StoredAs] = {}
        self.outdated = False

    def item(self, item: Item) -> Item:
        settled = {}
        for name, value in item.items():
            if value is not None:
                form = self._learn(name, traits_of(value))
                as_it_is = form.type is None and type(value) is np.ndarray
                settled[name] = value if as_it_is else self._stored(name, value, form)
        return settled

    def batch(self, batch: Batch) -> Batch:
        values, lengths = {}, {}
        for name, column in batch.values.items():
            values[name], own_lengths = self._column(name, column, batch.lengths.get(name))
            if own_lengths is not None:
                lengths[name] = own_lengths
        return Batch(values, lengths)

    def _learn(self, name: str, traits: Traits) -> StoredAs:
        if name in self.declared:
            return _JSON if self.declared[name] == "json" else StoredAs()
        known = self.traits.get(name, NONE)
        if traits <= known and name in self.used:
            return self.used[name]
        self.traits[name] = known | traits
        form = stored_as(self.traits[name])
        if self.traits[name]:  # Nothing is stored for a column of None.
            self.outdated |= self.used.get(name, form) != form
            self.used[name] = form
        return form

    def _column(self, name: str, column: Any, lengths: Array | None) -> tuple[Any, Array | None]:
        if type(column) not in LISTS or lengths is not None:
            is_numbers = type(column) is np.ndarray and column.dtype.kind not in "OSUT"
            form = self._learn(name, traits_of(column) if is_numbers else NONE)
            if form != _JSON:
                return column, lengths
            column = list(entries(column, lengths))
        present = [value for value in column if value is not None]
        traits, flat = _traits_of_column(present)
        form = self._learn(name, traits)
        if form.type in ("text", "bytes"):
            return column, None
        if flat is not None and len(present) == len(column) and form.type not in (None, "json") and form.rank < 2:
            sizes = np.fromiter(map(len, column), np.int64, len(column)) if form.rank else None
            return _exactly(name, flat, form), sizes
        if present and len(present) == len(column) and (stacked := _stacked(column, form)):
            return stacked
        return [None if value is None else self._stored(name, value, form) for value in column], None

    def _stored(self, name: str, value: Any, form: StoredAs) -> Any:
        kind = type(value)
        if form.type is None and (kind is dict or kind in LISTS) and name not in self.declared:
            form = _JSON if stored_as(traits_of(value)) == _JSON else form
        if form.type in _AS_IT_IS:
            return value
        if form == _JSON:
            return self._json(name, value)
        if kind is np.ndarray or isinstance(value, np.generic):
            return value
        array = _exactly(name, value, form)
        return array.reshape(array.shape + (0,) * (form.rank - array.ndim))  # `[]` has no rank of its own.

    def _json(self, name: str, value: Any) -> JsonText:
        try:
            inside = types_in(value) if type(value) in (dict, list, tuple) and name not in self.declared else ()
            if any(kind is np.ndarray or hasattr(kind, "detach") for kind in inside):
                raise ShardsetError("it holds arrays, whose types JSON would lose. Give them fields of their own.")
            return JsonText(encode_json(as_json(value)))
        except ShardsetError as error:
            raise BadValue(error.problem, field=name) from None


def _traits_of_column(values: Sequence[Any]) -> tuple[Traits, Any]:
    """Also the values' entries end to end, if they are scalars or flat lists, which most are."""
    types = set(map(type, values))
    if not types:
        return NONE, None
    if types <= SCALARS:
        return traits_of_entries(values, 0), values
    if types <= {list, tuple} and not any(value and type(value[0]) in LISTS for value in values):
        flat = list(itertools.chain.from_iterable(values))
        if (integers := _as_int64(flat)) is not None:  # Tokens: the extremes speak for all, and are quick to find.
            low, high = int(integers.min()), int(integers.max())
            if max(-low, high) <= EXACT_INTEGERS:
                return traits_of_entries([low, high], 1), integers
        return traits_of_entries(flat, 1), flat
    if types == {np.ndarray}:
        return HOLLOW.union(*map(traits_of_dtype, {array.dtype for array in values if array.size})), None
    return NONE.union(*map(traits_of, values)), None


def _as_int64(entries: list[Any]) -> Array | None:
    with suppress(OverflowError):
        return np.fromiter(entries, np.int64, len(entries)) if set(map(type, entries)) == {int} else None
    return None


def _stacked(column: Sequence[Any], form: StoredAs) -> tuple[Array, None] | None:
    """numpy's numbers as one array, which the Writer takes faster."""
    types = set(map(type, column))
    alike = len(types) == 1 and issubclass(types.pop(), np.number | np.bool_)
    return (np.array(column), None) if alike and form != _JSON else None


def _exactly(name: str, value: Any, form: StoredAs) -> Array:
    dtype = as_dtype(form.type)
    if dtype.itemsize == 8 or dtype.kind == "b":  # The traits have shown that it holds them.
        return np.asarray(value, dtype)
    with np.errstate(all="ignore"):
        array = np.array(value, np.float64).astype(dtype)
    if array.tolist() != np.array(value, object).tolist():
        raise BadValue(f"{dtype.name}, the type of its other values, can't hold {value!r:.80}. Use --cast.", field=name)
    return array
