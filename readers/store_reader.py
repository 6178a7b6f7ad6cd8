"""The options that all readers of one dataset share."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from msgspec.structs import replace

from ..format import Field, ShardsetError, Store, UsageError
from ..format.dtypes import Ints
from ..format.errors import StrPath
from ..format.read.origin import is_unsplit
from ..format.read.remote_column import RemoteColumn
from ..format.remote.services import StorageOptions
from .batch.keys import INT64, Key, resolve
from .batch.single import read_one
from .batch.spans import Output, Spans
from .gather.calling import Gather
from .options import flag, listed, refuse_unknown, whole_number
from .ragged import Sizes, as_array, spread
from .reader import Reader
from .sampling.epoch import Epoch
from .selection import Selection, part_table, select
from .splitting import split
from .view import View, sharing_offsets

Self = TypeVar("Self", bound="StoreReader")
INDEX = Key(extra="index")
_STORE_OPTIONS = ("storage_options", "cache", "cache_size")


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
    storage_options, cache, cache_size: for a URL, as in `Store`.
    """

    shown: ClassVar[tuple[str, ...]] = ()  # the attributes that decide which data a sample is
    shown_unless: ClassVar[Mapping[str, Any]] = {}  # more of those, which count unless they have these values
    _unaligned: ClassVar[str] = ""  # another way out where fields differ in length
    _unwanted: Sequence[str] = ()  # fields that are read only by name
    part_count: int | None = None  # of the store's first parts, for a reader `as_of` an earlier time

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
        storage_options: StorageOptions | None = None,
        cache: StrPath | None = None,
        cache_size: float | None = None,
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown)
        self.store = as_store(source, {"storage_options": storage_options, "cache": cache, "cache_size": cache_size})
        usual = (name for name, field in self.store.fields.items() if self._reads(field) and name not in self._unwanted)
        names = usual if fields is None else listed(fields)
        self.fields = {name: self.store.field(name) for name in names}
        if not self.fields:
            raise UsageError(f"{self.store!r} has no fields for {type(self).__name__} to read.")
        self.views = self._views()
        self._sharing = sharing_offsets(self.views.values())
        self._offered = self._offer() | {INDEX: Output(INT64, INT64)}
        resolved = resolve(self.fields, self._offered, listed(extras), {} if rename is None else rename, dtype, pad)
        resolved |= self._hidden()
        self.keys = {name: key for name, (key, _) in resolved.items()}
        self.outputs = {name: output for name, (_, output) in resolved.items()}
        self.bare = flag("bare", bare)
        if bare and len(self.outputs) > 1:
            raise UsageError(f"bare=True needs a single key, but there are {list(self.outputs)}.")
        read = self.fields.values()
        self.gather = Gather(field.values for field in read)
        self.take = Gather(c for f in read for c in (f.offsets, f.shapes, f.presence) if c is not None).take
        for offsets in {field.offsets for field in read}:
            if isinstance(offsets, RemoteColumn):
                offsets.ask_for_ends()
        self._sources = [
            (name, out, None if key.extra else self.fields[key.field].values) for name, (key, out) in resolved.items()
        ]
        self._select(select(self.store, parts, items))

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
            reader._select(Selection(items))
        return rest, only

    def item_numbers(self) -> Ints:
        """The store's numbers of the items that this reads, as `items=` takes them."""
        return as_array(self.selection.items(np.arange(len(self.selection))))

    def as_of(self: Self, items: int | None) -> Self:
        if items is None:
            return self
        if items not in self._earlier:
            then = copy.copy(self)
            then.part_count = next((past.parts for past in self.store.manifest.history if past.items == items), None)
            then._select(self.chosen.before(items))
            self._earlier[items] = then
        return cast(Self, self._earlier[items])

    def spans(self, samples: Ints, epoch: Epoch) -> dict[str, Spans]:
        spans = self._keyed(samples, len(samples), epoch)
        for name, output, column in self._sources:
            if column is not None:
                if not column.all_open:
                    column.prepare(spread(spans[name].start, len(samples)), spans[name].reach(), output.row_size)
                spans[name] = replace(spans[name], source=column.address)
        return spans

    def read(self, sample: int, epoch: Epoch) -> tuple[dict[str, Any], dict[str, Spans]]:
        spans = self._keyed(sample, 1, epoch)
        return {name: read_one(name, output, spans[name], column) for name, output, column in self._sources}, spans

    def identity(self) -> dict[str, Any]:
        data = {name: field.digest for name, field in self.store.fields.items()}
        return {"data": data, "reader": self._describe(), "subset": self.selection.fingerprint()}

    def items_of(self, samples: Any) -> Any:
        """The store's number of the item in which each sample begins."""
        return self.selection.items(samples)

    def parts_of(self, samples: Ints) -> Ints:
        return as_array(self._parts_holding(self.items_of(samples)))

    @abstractmethod
    def _offer(self) -> dict[Key, Output]:
        """The keys that this kind of reader has, with values as they are stored."""

    @abstractmethod
    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        """The spans of the offered keys, for an array of samples or for one int. Masks and lengths follow from them."""

    def _views(self) -> dict[str, View]:
        return {name: View.of(field) for name, field in self.fields.items()}

    def _hidden(self) -> dict[str, tuple[Key, Output]]:
        """Keys that are gathered only for `finish`."""
        return {}

    def _wants(self, keys: frozenset[Key]) -> bool:
        return not keys.isdisjoint(self.keys.values())

    def _reads(self, field: Field) -> bool:
        """Whether a field is read by default."""
        return True

    def _limit_to(self, selection: Selection) -> None:
        """Subclasses add what follows from the selection."""
        self.selection = selection

    def _parts_holding(self, items: Sizes) -> Any:
        parts = part_table(self.store).holding(items)
        if np.min(parts, initial=0) < 0:
            item = as_array(items)[np.argmin(parts)]
            raise UsageError(f"item {item:,} is in no part.", self.store.path, item=item)
        return parts

    def _whole_items(self, items: Any) -> dict[Key, Spans]:
        located = {}
        for views in self._sharing:
            field = views[0].field
            start, count = field.span(items) if type(items) is int else field.spans(items, self.take)
            for view in views:
                located[view.key] = view.whole(items, start, count, self.take)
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

    def _keyed(self, samples: Sizes, count: int, epoch: Epoch) -> dict[str, Spans]:
        """The spans of every key, by its final name."""
        reader = self if epoch.items is None else self.as_of(epoch.items)
        located = reader._locate(samples, epoch)
        return {
            name: located[key] if key in located else reader._derived(key, located, samples, count)
            for name, key in self.keys.items()
        }

    def _derived(self, key: Key, located: Mapping[Key, Spans], samples: Sizes, count: int) -> Spans:
        if key == INDEX:
            return Spans(self.items_of(samples), 1)
        spans, output = located[parent := Key(key.field, key.shift)], self._offered[parent]
        return spans.mask(output.marks) if key.extra == ".mask" else spans.length(output.time, count)

    def _select(self, selection: Selection) -> None:
        """A subclass may leave some of the `chosen` items out of its `selection`."""
        self.chosen, self._earlier = selection, dict[int, StoreReader]()
        self._limit_to(selection)
        self._size = len(self)

    def _describe(self, *first: str) -> str:
        names = [*self.shown, *(name for name, usual in self.shown_unless.items() if getattr(self, name) != usual)]
        options = (f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__.lstrip('_')}({', '.join([*first, *options])})"


def _unlike(views: Sequence[View]) -> Iterable[View]:
    """Of fields that share their offsets, one stands for all those that are plain sequences."""
    plain = [view for view in views if view.is_sequence and view.row == view.field.row_shape]
    return [view for view in views if view not in plain[1:]]


def as_store(source: StrPath | Store, options: dict[str, Any]) -> Store:
    """Takes from `options` those that are the Store's."""
    own = {name: value for name in _STORE_OPTIONS if (value := options.pop(name, None)) is not None}
    if own and isinstance(source, Store):
        raise UsageError(f"is open already. Give {min(own)}= to its Store.", source.path)
    if isinstance(source, list | tuple):
        raise UsageError("A reader reads one dataset. Join several with merge, or their readers with Mix.")
    return source if isinstance(source, Store) else Store(source, **own)


def require_documents(store: Store, wanted: str) -> None:
    if is_unsplit(store):
        raise UsageError(
            f"its items are whole files of tokens, not documents, so it has no {wanted}. "
            "Convert it with --split-after TOKEN, or, if each file is one document, with --from array-files.",
            store.path,
        )
