"""Items: a sample is one item, and a batch pads them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...format import Field, Part, ShardsetError, Store, UsageError
from ...format.dtypes import Ints
from ...format.errors import StrPath
from ...format.read.field import Take
from ..batch.keys import Key, field_output
from ..batch.spans import Output, Spans
from ..options import known, one_of, whole_number
from ..ragged import Sizes, pick, spread
from ..sampling.epoch import Epoch
from ..selection import Selection
from ..store_reader import StoreReader, is_sequence, sharing_offsets

Length = int | Callable[[Part], int]


class Items(StoreReader):
    """Batches are padded to their longest item, or to `length`, then up to a `multiple`, on the `side` given.

    `length` and `multiple` concern the first axis of every array, or are given by field; a length may be a function
    of the item's part. An item longer than its length is an error, unless `truncate` keeps just its start.
    A single sample is never padded. `StoreReader` has the other options.
    """

    def __init__(
        self,
        source: StrPath | Store,
        *,
        length: Length | Mapping[str, Length] | None = None,
        multiple: int | Mapping[str, int] = 1,
        side: str = "right",
        truncate: bool = False,
        **options: Any,
    ) -> None:
        one_of("side", side, ("left", "right"))
        self._length, self._multiple, self.side, self.truncate = length, multiple, side, truncate
        super().__init__(source, **options)

    def __len__(self) -> int:
        return len(self.selection)

    def padded_rows(self, field: str, samples: Ints, epoch: Epoch) -> Ints:
        return self._padded_rows(field, self.selection.items(samples))

    def padding_of(self, field: str) -> str:
        name = self._budgeted(field)
        return f"{name} {np.asarray(self._limits.get(name)).tolist()} {self._offered[Key(name)].multiple}"

    def most_padded_rows(self, field: str) -> int:
        return max((int(self._padded_rows(field, items).max()) for items in self.selection.chunks()), default=0)

    def _offer(self) -> dict[Key, Output]:
        lengths, multiples = self._by_field("length", self._length), self._by_field("multiple", self._multiple)
        # A limit is one number, or one for each part.
        self._limits: dict[str, Sizes] = {
            name: np.array([whole_number("length", length(part)) for part in self.store.parts], np.int64)
            if callable(length)
            else whole_number("length", length)
            for name, length in lengths.items()
        }
        del self._length  # it may be a lambda, which can't be pickled
        self._offered = {}
        for name, field in self.fields.items():
            output, limit = item_output(field), self._limits.get(name)
            if limit is not None:
                output = replace(
                    output, explicit=True, fixed=(limit if isinstance(limit, int) else 0, *output.fixed[1:])
                )
            multiple = whole_number("multiple", multiples.get(name, 1))
            self._offered[Key(name)] = replace(output, multiple=multiple, left=self.side == "left")
        return self._offered

    def _locate(self, samples: Ints, epoch: Epoch) -> dict[Key, Spans]:
        items = self.selection.items(samples)
        located = whole_items(self.fields, items, self.take)
        for name in self._limits:
            spans, limit = located[Key(name)], self._limit(name, items)
            if self.truncate:
                first = np.minimum(spans.extent[0], limit)
                count = spans.count // np.maximum(spans.extent[0], 1) * first
                spans = replace(spans, count=count, extent=(first, *spans.extent[1:]))
            located[Key(name)] = replace(spans, room=limit) if isinstance(limit, np.ndarray) else spans
        return located

    def _limit_to(self, selection: Selection) -> None:
        """An item that is too long is refused now, not hours into a run."""
        super()._limit_to(selection)
        for name, limits in self._limits.items():
            field = self.fields[name]
            if self.truncate or (is_sequence(field) and field.max_length <= np.min(limits, initial=field.max_length)):
                continue
            for items in selection.chunks():
                lengths, limit = (
                    whole_items({name: field}, items, self.take)[Key(name)].extent[0],
                    self._limit(name, items),
                )
                if (over := np.asarray(lengths > limit)).any():
                    at = over.argmax()
                    raise ShardsetError(
                        f"item {items[at]:,} has a length of {pick(lengths, at):,} in {name!r}, "
                        f"above the {pick(limit, at):,} to pad to. Raise the length, or pass truncate=True.",
                        self.store.path,
                        item=items[at],
                        field=name,
                    )

    def _limit(self, name: str, items: Ints) -> Sizes:
        limits = self._limits[name]
        return limits[self._parts_holding(items)] if isinstance(limits, np.ndarray) else limits

    def _budgeted(self, key: str) -> str:
        """The field that max_rows means by a name."""
        name = self.keys[key].field if key in self.keys else key
        known("max_rows", [name], self.fields)
        if not is_sequence(self.fields[name]):
            raise UsageError(f"max_rows= can't count {self.fields[name]!r}, which is not a sequence of like rows.")
        return name

    def _padded_rows(self, key: str, items: Ints) -> Ints:
        name = self._budgeted(key)
        lengths = self._limit(name, items) if name in self._limits else self._lengths(self.fields[name], items)
        return spread(self._offered[Key(name)].padded([lengths])[0], len(items))

    def _by_field(self, option: str, given: Any) -> dict[str, Any]:
        padded = [name for name, field in self.fields.items() if field.kind == "array" and field.shape]
        if not isinstance(given, Mapping):
            return {} if given is None else dict.fromkeys(padded, given)
        known(option, given, padded)
        return dict(given)


def item_output(field: Field) -> Output:
    return field_output(field, tuple(size or 0 for size in field.shape[: len(field.shape) - len(field.row_shape)]))


def whole_items(fields: Mapping[str, Field], items: Ints, take: Take) -> dict[Key, Spans]:
    """All the rows of some items."""
    located: dict[Key, Spans] = {}
    for first, names in sharing_offsets(fields.values()).items():
        start, count = first.spans(items, take)
        located |= {Key(name): _whole(fields[name], items, start, count, take) for name in names}
    return located


def _whole(field: Field, items: Ints, start: Ints, count: Ints, take: Take) -> Spans:
    spans = Spans(start, count, (count,) if field.shape else ())
    if field.presence is not None or field.shapes is not None:
        present = field.present(items, count, take)
        spans.absent, spans.where = ~present, lambda sample: (field.root, int(items[sample]))
        if field.shapes is not None:
            spans.extent = tuple(field.dims(items, count, present, take).T[: len(field.shape) - len(field.row_shape)])
    return spans
