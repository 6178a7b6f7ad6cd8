"""The options that all readers of one dataset share."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from ..format import Field, ShardsetError, Store, UsageError
from ..format.dtypes import Ints
from ..format.errors import StrPath
from ..format.read.origin import is_unsplit
from .batch.keys import INT64, Key, resolve
from .batch.spans import Output, Spans
from .gather.calling import Gather
from .options import flag, listed, refuse_unknown, whole_number
from .ragged import spread
from .reader import Reader
from .sampling.epoch import Epoch
from .selection import Selection, part_of, select
from .splitting import split
from .view import View, sharing_offsets

Self = TypeVar("Self", bound="StoreReader")
INDEX = Key(extra="index")


class StoreReader(Reader):
    """A subclass says which keys it offers, and locates their spans. Its options are:

    fields: the fields to read; by default all that the reader can.
    rename: new names by key. "<field>.next" and the like follow their field. None drops a key.
    dtype, pad: one value for all arrays, or values by field or key, with "*" for the rest. One float dtype is for
        floats only. Masks are padded with 0 and labels with -100, unless they are named. A pad value also stands for
        an absent value, though for a scalar only if it is named.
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
        self.views = self._views()
        self._sharing = sharing_offsets(self.views.values())
        self._offered = self._offer() | {INDEX: Output(INT64, INT64)}
        resolved = resolve(self.fields, self._offered, listed(extras), {} if rename is None else rename, dtype, pad)
        self.keys = {name: key for name, (key, _) in resolved.items()}
        self.outputs = {name: output for name, (_, output) in resolved.items()}
        self.bare = flag("bare", bare)
        if bare and len(self.outputs) > 1:
            raise UsageError(f"bare=True needs a single key, but there are {list(self.outputs)}.")
        read = self.fields.values()
        self.gather = Gather(field.values for field in read)
        self.take = Gather(c for f in read for c in (f.offsets, f.shapes, f.presence) if c is not None).take
        self._limit_to(select(self.store, parts, items))

    def __repr__(self) -> str:
        return f"{self._describe(repr(str(self.store.path)))} of {len(self):,} samples, with keys {list(self.outputs)}"

    def split(self: Self, fraction: float, seed: int = 0, *, by: str | None = None) -> tuple[Self, Self]:
        """Two readers like this one: one without a random `fraction` of the items, and one with only those.

        `by` names a field whose equal values stay on one side. No item changes sides when the dataset grows.
        """
        if not isinstance(fraction, float) or not 0 < fraction < 1:
            raise UsageError(f"split takes the fraction to hold out, between 0 and 1, not {fraction!r}.")
        require_documents(self.store, "items to split; parts= can hold out whole files")
        rest, only = copy.copy(self), copy.copy(self)
        sides = split(self.store, self.selection, fraction, whole_number("seed", seed, -(2**63)), by, self.take)
        for reader, items in zip((rest, only), sides, strict=True):
            reader._limit_to(Selection(items))
        return rest, only

    def spans(self, samples: Ints, epoch: Epoch) -> dict[str, Spans]:
        located, count = self._locate(samples, epoch), len(samples)
        if INDEX in self.keys.values() and INDEX not in located:
            located[INDEX] = Spans(self.items_of(samples), 1)
        return {name: self._bind(key, located, count) for name, key in self.keys.items()}

    def identity(self) -> dict[str, Any]:
        data = {name: field.digest for name, field in self.store.fields.items()}
        return {"data": data, "reader": self._describe(), "subset": self.selection.fingerprint()}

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

    def _views(self) -> dict[str, View]:
        return {name: View.of(field) for name, field in self.fields.items()}

    def _reads(self, field: Field) -> bool:
        """Whether a field is read by default."""
        return True

    def _limit_to(self, selection: Selection) -> None:
        """Subclasses add what follows from the selection."""
        self.selection = selection

    def _parts_holding(self, items: Ints) -> Ints:
        parts = part_of(self.store, items)
        if (parts < 0).any():
            raise UsageError(
                f"item {items[parts.argmin()]:,} is in no part.", self.store.path, item=items[parts.argmin()]
            )
        return parts

    def _whole_items(self, items: Ints) -> dict[Key, Spans]:
        located: dict[Key, Spans] = {}
        for views in self._sharing:
            start, count = views[0].field.spans(items, self.take)
            located |= {Key(view.field.name): view.whole(items, start, count, self.take) for view in views}
        return located

    def _require_aligned(self, views: Iterable[View], lengths: Callable[[View, Ints], Ints]) -> None:
        """Fields that will be cut at the same places must not be able to slide apart."""
        first, *others = (view for group in sharing_offsets(views) for view in _unlike(group))
        for other in others:
            for items in self.selection.chunks():
                ours, theirs = lengths(first, items), lengths(other, items)
                if (differ := ours != theirs).any():
                    at, advice = differ.argmax(), self._unaligned
                    advice = ", or convert with --split-after" if is_unsplit(self.store) else advice
                    raise ShardsetError(
                        f"item {items[at]:,} has {ours[at]:,} rows of {first.field.name!r} but {theirs[at]:,} of "
                        f"{other.field.name!r}, so they can't be cut at the same places. Choose with fields={advice}.",
                        self.store.path,
                        item=items[at],
                        field=other.field.name,
                    )

    def _lengths(self, view: View, items: Ints) -> Ints:
        return view.lengths(items, self.take)

    def _bind(self, key: Key, located: Mapping[Key, Spans], count: int) -> Spans:
        if key.extra and key in located:
            return located[key]
        spans, output = located[Key(key.field, key.shift)], self._offered[Key(key.field, key.shift)]
        if key.extra == ".mask":
            return spans.mask(output.marks)
        if key.extra == ".length":
            return Spans(
                (spans.content or spans.extent)[output.time] if len(spans.extent) > 1 else spans.totals(count), 1
            )
        values, reach = self.fields[key.field].values, spans.count
        if spans.stored:  # from the first row of a cut to its last
            strides = (math.prod(spans.stored[axis + 1 :]) for axis in range(len(spans.stored)))
            reach = (reach > 0) * (
                1 + sum((size - 1) * step for size, step in zip(spans.content, strides, strict=True))
            )
        values.prepare(spread(spans.start, count), reach, math.prod(output.row))
        return replace(spans, source=values.address)

    def _describe(self, *first: str) -> str:
        options = (f"{name}={getattr(self, name)!r}" for name in self.shown)
        return f"{type(self).__name__.lstrip('_')}({', '.join([*first, *options])})"


def _unlike(views: Sequence[View]) -> Iterable[View]:
    """Of fields that share their offsets, one stands for all those that are plain sequences."""
    plain = [view for view in views if view.is_sequence and view.row == view.field.row_shape]
    return [view for view in views if view not in plain[1:]]


def as_store(source: StrPath | Store) -> Store:
    if isinstance(source, list | tuple):
        raise UsageError("A reader reads one dataset. Join several with merge, or their readers with Mix.")
    return source if isinstance(source, Store) else Store(source)


def require_documents(store: Store, wanted: str) -> None:
    if is_unsplit(store):
        raise UsageError(
            f"its items are whole files of tokens, not documents, so it has no {wanted}. "
            "Convert it with --split-after TOKEN.",
            store.path,
        )
