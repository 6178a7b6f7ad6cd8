"""The options that all readers of one dataset share."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from ..format import Field, ShardsetError, Store, UsageError
from ..format.dtypes import Ints
from ..format.errors import StrPath
from .batch.keys import INT64, Key, resolve
from .batch.spans import Output, Spans
from .gather.calling import Gather
from .options import listed, refuse_unknown
from .ragged import spread
from .reader import Reader
from .sampling.epoch import Epoch
from .sampling.shuffle import derive, permute
from .selection import Selection, item_dtype, part_of, select

Self = TypeVar("Self", bound="StoreReader")
INDEX = Key(extra="index")


class StoreReader(Reader):
    """A subclass says which keys it offers, and locates their spans. Its options are:

    fields: the fields to read; by default all that the reader can.
    rename: new names by key. "<field>.next" and the like follow their field. None drops a key.
    dtype, pad: one value for all arrays, or values by field or key, with "*" for the rest. A pad value also stands
        for an absent value. Masks are padded with 0 unless they are named.
    extras: more keys: "mask", "length", "index", or just one such as "tokens.mask", and those of the subclass.
    parts, items: the parts to read, by name or number, and the items, by their numbers in the store.
    bare: give the only key's value instead of a dict.
    """

    shown: ClassVar[tuple[str, ...]] = ()  # the attributes that decide which data a sample is
    _unaligned: ClassVar[str] = ""  # another way out where fields differ in length

    def __init__(
        self,
        source: StrPath | Store,
        *,
        fields: str | Sequence[str] | None = None,
        rename: Mapping[str, str | None] | None = None,
        dtype: Any = None,
        pad: Any = None,
        extras: str | Sequence[str] = (),
        parts: Any = None,
        items: Any = None,
        bare: bool = False,
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown)
        self.store = as_store(source)
        names = [n for n, f in self.store.fields.items() if self._reads(f)] if fields is None else listed(fields)
        self.fields = {name: self.store.field(name) for name in names}
        if not self.fields:
            raise UsageError(f"{self.store!r} has no fields for {type(self).__name__} to read.")
        offered = self._offer() | {INDEX: Output(INT64, INT64)}
        resolved = resolve(self.fields, offered, listed(extras), rename or {}, dtype, pad)
        self.keys = {name: key for name, (key, _) in resolved.items()}
        self.outputs = {name: output for name, (_, output) in resolved.items()}
        self.bare = bare
        if bare and len(self.outputs) > 1:
            raise UsageError(f"bare=True needs a single key, but there are {list(self.outputs)}.")
        read = self.fields.values()
        self.gather = Gather(field.values for field in read)
        self.take = Gather(c for f in read for c in (f.offsets, f.shapes, f.presence) if c is not None).take
        self._limit_to(select(self.store, parts, items))

    def __repr__(self) -> str:
        return f"{self._describe(repr(str(self.store.path)))} of {len(self):,} samples, with keys {list(self.outputs)}"

    def split(self: Self, fraction: float, seed: int = 0) -> tuple[Self, Self]:
        """Two readers like this one: one without a random `fraction` of the items, and one with only those."""
        if not isinstance(fraction, float) or not 0 < fraction < 1:
            raise UsageError(f"split takes the fraction to hold out, between 0 and 1, not {fraction!r}.")
        require_documents(self.store, "items to split; parts= can hold out whole files")
        count = len(self.selection)
        if not 0 < (held := round(count * fraction)) < count:
            raise UsageError(f"{fraction} of {count:,} items leaves one side of the split empty.", self.store.path)
        chosen = np.zeros(count, bool)
        chosen[permute(np.arange(held), count, derive(0, seed))] = True
        items = np.concatenate([chunk.astype(item_dtype(self.store)) for chunk in self.selection.chunks()])
        rest, only = copy.copy(self), copy.copy(self)
        rest._limit_to(Selection(items[~chosen]))
        only._limit_to(Selection(items[chosen]))
        return rest, only

    def spans(self, samples: Ints, epoch: Epoch) -> dict[str, Spans]:
        located, count = self._locate(samples, epoch), len(samples)
        if INDEX in self.keys.values() and INDEX not in located:
            located[INDEX] = Spans(self.items_of(samples), 1)
        return {name: self._bind(key, located, count) for name, key in self.keys.items()}

    def identity(self) -> dict[str, Any]:
        return {"data": self.store.fingerprint, "reader": self._describe(), "subset": self.selection.fingerprint()}

    def items_of(self, samples: Ints) -> Ints:
        """The store's number of the item in which each sample begins."""
        return self.selection.items(samples)

    def parts_of(self, samples: Ints) -> Ints:
        return self._parts_holding(self.items_of(samples))

    @abstractmethod
    def _offer(self) -> dict[Key, Output]:
        """The keys that this kind of reader has, with values as they are stored."""

    @abstractmethod
    def _locate(self, samples: Ints, epoch: Epoch) -> dict[Key, Spans]:
        """The spans of the offered keys. Masks and lengths follow from them."""

    def _reads(self, field: Field) -> bool:
        """Whether a field is read by default."""
        return True

    def _limit_to(self, selection: Selection) -> None:
        """Subclasses add what follows from the selection."""
        self.selection = selection

    def _lengths(self, field: Field, items: Ints) -> Ints:
        return field.spans(items, self.take)[1]

    def _parts_holding(self, items: Ints) -> Ints:
        parts = part_of(self.store, items)
        if (parts < 0).any():
            raise UsageError(
                f"item {items[parts.argmin()]:,} is in no part.", self.store.path, item=items[parts.argmin()]
            )
        return parts

    def _aligned(self, fields: Iterable[Field]) -> dict[Field, list[str]]:
        """Group fields that will be cut at the same places, having checked that they can't slide apart."""
        groups = sharing_offsets(fields)
        first, *others = groups
        for other in others:
            for items in self.selection.chunks():
                ours, theirs = self._lengths(first, items), self._lengths(other, items)
                if (differ := ours != theirs).any():
                    at = differ.argmax()
                    advice = (
                        ", or convert with --split-after" if self.store.metadata.get("unsplit") else self._unaligned
                    )
                    raise ShardsetError(
                        f"item {items[at]:,} has {ours[at]:,} rows of {first.name!r} but "
                        f"{theirs[at]:,} of {other.name!r}, so they can't be cut at the same places. "
                        f"Choose with fields={advice}.",
                        self.store.path,
                        item=items[at],
                        field=other.name,
                    )
        return groups

    def _bind(self, key: Key, located: Mapping[Key, Spans], count: int) -> Spans:
        if key.extra and key in located:
            return located[key]
        spans, field = located[Key(key.field, key.shift)], self.fields[key.field]
        if key.extra == ".mask":
            return spans.mask()
        if key.extra == ".length":
            return Spans(spans.extent[0] if len(spans.extent) > 1 else spans.totals(count), 1)
        field.values.prepare(spread(spans.start, count), spans.count, field.row_size)
        return replace(spans, source=field.values.address)

    def _describe(self, *first: str) -> str:
        options = (f"{name}={getattr(self, name)!r}" for name in self.shown)
        return f"{type(self).__name__.lstrip('_')}({', '.join([*first, *options])})"


def as_store(source: StrPath | Store) -> Store:
    if isinstance(source, list | tuple):
        raise UsageError("A reader reads one dataset. Join several with merge, or their readers with Mix.")
    return source if isinstance(source, Store) else Store(source)


def require_documents(store: Store, wanted: str) -> None:
    if store.metadata.get("unsplit"):
        raise UsageError(
            f"its items are whole files of tokens, not documents, so it has no {wanted}. "
            "Convert it with --split-after TOKEN.",
            store.path,
        )


def is_sequence(field: Field) -> bool:
    """Whether a field's rows are the entries of its first axis, so that it can be cut anywhere."""
    return field.kind == "array" and len(field.shape) == len(field.row_shape) + 1


def sharing_offsets(fields: Iterable[Field]) -> dict[Field, list[str]]:
    """The names of fields that one lookup in the index serves, by the first of them."""
    firsts: dict[object, Field] = {}
    groups: dict[Field, list[str]] = {}
    for field in fields:
        first = firsts.setdefault((field.offsets, field.min_length, field.max_length), field)
        groups.setdefault(first, []).append(field.name)
    return groups
