"""Brings each value into the one form in which its field is stored."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ...format import ShardsetError
from ...format.dtypes import Array, as_dtype
from ...format.errors import BadValue
from ...format.write.values import JsonText, encode_json
from ..batch import Batch, Item, entries
from ..containers.values import JSON_DTYPES, LISTS, NUMPY_NUMBERS, SCALARS, as_json, types_in
from .metadata import dtypes_in
from .traits import (
    AS_JSON,
    EXACT_INTEGERS,
    HOLLOW,
    NONE,
    StoredAs,
    Traits,
    numbers_in,
    stored_as,
    traits_of,
    traits_of_dtype,
    traits_of_entries,
)


class _Settled(NamedTuple):
    """A value or a column. `dtypes` are the types of numpy's numbers in it that its form no longer shows."""

    values: Any
    dtypes: Any = None
    lengths: Array | None = None


class Settler:
    """Starts from the `traits` known so far, and learns more.

    Once a field turns out to need another form than its earlier values were given, it is `outdated`: the caller goes on
    to learn the rest, and starts again with all the traits. `declared` are the casts, which settle their fields.
    With `keeps_dtypes`, types that a field's form would lose go into a field of their own, `<name>@dtypes`.
    """

    def __init__(self, traits: Mapping[str, Traits], declared: Mapping[str, str], keeps_dtypes: bool = False) -> None:
        self.traits, self.declared, self.keeps_dtypes = dict(traits), declared, keeps_dtypes
        self.used: dict[str, StoredAs] = {}
        self.outdated = False

    def item(self, item: Item) -> Item:
        settled = {}
        for name, value in item.items():
            if value is None:
                continue
            form = self._learn(name, traits_of(value))
            if form.type is None and type(value) is np.ndarray:
                settled[name] = value
                continue
            settled[name], dtypes, _ = self._value(name, value, form)
            if dtypes:
                settled[_dtypes_field(name, item)] = dtypes
        return settled

    def batch(self, batch: Batch) -> Batch:
        values, lengths = {}, {}
        for name, column in batch.values.items():
            values[name], dtypes, own_lengths = self._column(name, column, batch.lengths.get(name))
            if own_lengths is not None:
                lengths[name] = own_lengths
            if dtypes:
                values[_dtypes_field(name, batch.values)] = dtypes
        return Batch(values, lengths)

    def _learn(self, name: str, traits: Traits) -> StoredAs:
        if name in self.declared:
            return AS_JSON if self.declared[name] == "json" else StoredAs()
        known = self.traits.get(name, NONE)
        if traits <= known and name in self.used:
            return self.used[name]
        self.traits[name] = known | traits
        form = stored_as(self.traits[name])
        if self.traits[name]:  # Nothing is stored for a column of None.
            self.outdated |= self.used.get(name, form) != form
            self.used[name] = form
        return form

    def _column(self, name: str, column: Any, lengths: Array | None) -> _Settled:
        if type(column) in LISTS and lengths is None:
            return self._list(name, column)
        if self._learn(name, _traits_of_rows(column, is_ragged=lengths is not None)) == AS_JSON:
            return self._list(name, list(entries(column, lengths)))
        return _Settled(column, None, lengths)

    def _list(self, name: str, column: Sequence[Any]) -> _Settled:
        present = [value for value in column if value is not None]
        traits, flat = _traits_of_column(present)
        form = self._learn(name, traits)
        if form.type in ("text", "bytes") or (form.type is None and {np.ndarray}.issuperset(map(type, present))):
            return _Settled(column)
        is_one_array = flat is not None and len(present) == len(column) and form.type not in (None, "json")
        if is_one_array and form.rank < 2 and not _loses_types(traits, form):
            sizes = np.fromiter(map(len, column), np.int64, len(column)) if form.rank else None
            return _Settled(_exactly(name, flat, form), None, sizes)
        settled = [_Settled(None) if value is None else self._value(name, value, form) for value in column]
        dtypes = [each.dtypes for each in settled]
        return _Settled([each.values for each in settled], dtypes if any(dtypes) else None)

    def _value(self, name: str, value: Any, form: StoredAs) -> _Settled:
        if form.type is None and (type(value) is dict or type(value) in LISTS) and name not in self.declared:
            own = stored_as(traits_of(value))  # It lies among arrays, and the Writer says if it does not fit them.
            form = own if value or own == AS_JSON else own._replace(rank=max(own.rank, form.rank))
        if form == AS_JSON:
            return self._json(name, value)
        if form.type in (None, "text", "bytes", type(value).__name__) or type(value) is np.ndarray:
            return _Settled(value)
        array = _exactly(name, value, form)
        array = array.reshape(array.shape + (0,) * (form.rank - array.ndim))
        return _Settled(array, self._dtypes(value) if _loses_types(self.traits[name], form) else None)

    def _json(self, name: str, value: Any) -> _Settled:
        try:
            inside, is_cast = types_in(value), name in self.declared
            if not is_cast and any(kind is np.ndarray or hasattr(kind, "detach") for kind in inside):
                raise ShardsetError("it holds arrays, whose types JSON would lose. Give them fields of their own.")
            has_numbers = any(issubclass(kind, np.generic) for kind in (type(value), *inside))
            dtypes = self._dtypes(value) if has_numbers and not is_cast else None
            return _Settled(JsonText(encode_json(as_json(value))), dtypes)
        except ShardsetError as error:
            raise BadValue(error.problem, field=name) from None

    def _dtypes(self, value: Any) -> JsonText | None:
        dtypes = self.keeps_dtypes and dtypes_in(value, lambda number: number.dtype.name in JSON_DTYPES)
        return JsonText(encode_json(dtypes)) if dtypes else None


def _loses_types(traits: Traits, form: StoredAs) -> bool:
    """Any other array has the type of its numbers, or is of integers that were widened."""
    return form.type == "float64" and not numbers_in(traits).issubset(JSON_DTYPES)


def _dtypes_field(name: str, others: Collection[str]) -> str:
    if (field := f"{name}@dtypes") in others:
        raise ShardsetError(f"the key {field!r} is needed for the types of the numbers in {name!r}. Use --rename.")
    return field


def _traits_of_rows(array: Any, is_ragged: bool) -> Traits:
    if type(array) is not np.ndarray or array.dtype.kind in "OSUT":
        return NONE
    return traits_of_dtype(array.dtype, array.ndim if is_ragged else array.ndim - 1) if array.size else HOLLOW


def _traits_of_column(values: Sequence[Any]) -> tuple[Traits, Any]:
    """Also the values' entries end to end, if they are scalars or flat lists, which most are."""
    types = set(map(type, values))
    if not types:
        return NONE, None
    if types <= SCALARS | NUMPY_NUMBERS:
        return traits_of_entries(values, 0), values
    if types <= {list, tuple} and not any(value and type(value[0]) in LISTS for value in values):
        flat = list(itertools.chain.from_iterable(values))
        if (integers := _as_int64(flat)) is not None:  # Tokens: the extremes speak for all, and are quick to find.
            low, high = int(integers.min()), int(integers.max())
            if max(-low, high) <= EXACT_INTEGERS:
                return traits_of_entries([low, high], 1), integers
        return traits_of_entries(flat, 1), flat
    if types == {np.ndarray}:
        sorts = {(array.dtype, array.ndim) for array in values if array.size}
        return HOLLOW.union(*itertools.starmap(traits_of_dtype, sorts)), None
    return NONE.union(*map(traits_of, values)), None


def _as_int64(entries: list[Any]) -> Array | None:
    with suppress(OverflowError):
        return np.fromiter(entries, np.int64, len(entries)) if set(map(type, entries)) == {int} else None
    return None


def _exactly(name: str, value: Any, form: StoredAs) -> Array:
    dtype = as_dtype(form.type)
    if dtype.itemsize == 8 or dtype.kind in "biu":  # The traits have shown that it holds them.
        return np.asarray(value, dtype)
    with np.errstate(all="ignore"):
        array = np.array(value, dtype)
        is_exact = np.array_equal(array.astype(np.float64), np.array(value, np.float64), equal_nan=True)
    if not is_exact:
        raise BadValue(f"{dtype.name}, the type of its other values, can't hold {value!r:.80}. Use --cast.", field=name)
    return array
