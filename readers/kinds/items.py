"""Items: a sample is one item, and a batch pads them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...format import Part, ShardsetError, Store, UsageError
from ...format.dtypes import Ints
from ...format.errors import StrPath
from ..batch.keys import Key, own_pad
from ..batch.spans import Output, Spans
from ..options import known, one_of, truncated_side, whole_number
from ..ragged import Sizes, least, pick, spread
from ..sampling.epoch import Epoch
from ..selection import Selection
from ..store_reader import StoreReader
from ..view import View, time_axes

Length = int | Callable[[Part], int]


class Items(StoreReader):
    """Batches are padded to their longest item, or to `length`, then up to a `multiple`, on the `side` given.

    `length` and `multiple` concern the time of every array, or are given by field; a length may be a function of
    the item's part. Time is the axis that varies, unless `axis` says otherwise.
    An item longer than its length is an error, unless `truncate` keeps just its start, or with "left" its end.
    `side` and `truncate` may be given by field too. A single sample is never padded.
    `StoreReader` has the other options.
    """

    def __init__(
        self,
        source: StrPath | Store,
        *,
        length: Length | Mapping[str, Length] | None = None,
        multiple: int | Mapping[str, int] = 1,
        side: str | Mapping[str, str] = "right",
        truncate: bool | str | Mapping[str, bool | str] = False,
        axis: int | Mapping[str, int] | None = None,
        **options: Any,
    ) -> None:
        for each in side.values() if isinstance(side, Mapping) else [side]:
            one_of("side", each, ("left", "right"))
        for cut in truncate.values() if isinstance(truncate, Mapping) else [truncate]:
            truncated_side(cut)
        self._length, self._multiple, self._axis = length, multiple, axis
        self.side, self.truncate = side, truncate
        super().__init__(source, **options)

    def __len__(self) -> int:
        return len(self.selection)

    def padded_rows(self, field: str, samples: Ints, epoch: Epoch) -> Ints:
        return self._padded_rows(field, self.as_of(epoch.items).selection.items(samples))

    def padding_of(self, field: str) -> str:
        name = self._budgeted(field)
        limit = self._limits.get(name)
        limits = limit[: self.part_count].tolist() if isinstance(limit, np.ndarray) else limit
        return f"{name} {limits} {self._offered[Key(name)].multiple}"

    def most_padded_rows(self, field: str) -> int:
        return max((int(self._padded_rows(field, items).max()) for items in self.selection.chunks()), default=0)

    def _views(self) -> dict[str, View]:
        axes = time_axes(self._axis, self.fields)
        return {name: View.of(field, axes.get(name)) for name, field in self.fields.items()}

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
        sides, self._cut_sides = self._sides(), self._truncation()
        # The limits that have a say in a sample's spans. Any other is only a shape of the batch.
        self._active_limits = [n for n, side in self._cut_sides.items() if side or not isinstance(self._limits[n], int)]
        offered = {}
        for name, view in self.views.items():
            limit, multiple = self._limits.get(name), whole_number("multiple", multiples.get(name, 1))
            output = view.output(limit if isinstance(limit, int) else None if limit is None else 0)
            offered[Key(name)] = replace(
                output, explicit=limit is not None, multiple=multiple, left=sides.get(name) == "left"
            )
        return offered

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        items = self.selection.items(samples)
        located = self._whole_items(items)
        for name in self._active_limits:
            view, limit = self.views[name], self._limit(name, items)
            if side := self._cut_sides[name]:
                kept = least(length := located[view.key].extent[view.time], limit)
                located[view.key] = view.cut(located[view.key], length - kept if side == "left" else 0, kept)
            if isinstance(self._limits[name], np.ndarray):
                located[view.key].room = limit
        return located

    def _limit_to(self, selection: Selection) -> None:
        """An item that is too long is refused now, not hours into a run."""
        super()._limit_to(selection)
        for name, limits in self._limits.items():
            view = self.views[name]
            if self._cut_sides[name] or (view.is_sequence and view.field.max_length <= np.min(limits, initial=2**62)):
                continue
            for items in selection.chunks():
                lengths, limit = self._lengths(view, items), self._limit(name, items)
                if (over := np.asarray(lengths > limit)).any():
                    at = over.argmax()
                    raise ShardsetError(
                        f"item {items[at]:,} has a length of {pick(lengths, at):,} in {name!r}, "
                        f"above the {pick(limit, at):,} to pad to. Raise the length, or pass truncate=True.",
                        self.store.path,
                        item=items[at],
                        field=name,
                    )

    def _limit(self, name: str, items: Sizes) -> Sizes:
        limits = self._limits[name]
        if not isinstance(limits, np.ndarray):
            return limits
        by_item = limits[self._parts_holding(items)]
        return int(by_item) if isinstance(items, int) else by_item

    def _budgeted(self, key: str) -> str:
        """The field that max_rows means by a name."""
        name = self.keys[key].field if key in self.keys else key
        known("max_rows", [name], self.fields)
        if not self.views[name].only_time_varies:
            raise UsageError(f"max_rows= can't count {self.fields[name]!r}, in which not just one axis varies.")
        return name

    def _padded_rows(self, key: str, items: Ints) -> Ints:
        name = self._budgeted(key)
        lengths = self._limit(name, items) if name in self._limits else self._lengths(self.views[name], items)
        output = self._offered[Key(name)]
        return spread(output.padded([lengths] * len(output.fixed))[output.time], len(items))

    def _sides(self) -> dict[str, str]:
        """A mask or labels must not slide away from their tokens unasked."""
        sides = self._by_field("side", self.side)
        for fields in ([view.field for view in views] for views in self._sharing):
            left = [field.name for field in fields if sides.get(field.name) == "left"]
            unsaid = [f.name for f in fields if f.name not in sides and None in f.shape and own_pad(f.dtype, f.name)]
            if left and unsaid:
                raise UsageError(
                    f"side= pads {left[0]!r} on the left, but not {unsaid[0]!r}, which has the same lengths. "
                    "Give that a side too."
                )
        return sides

    def _truncation(self) -> dict[str, str | None]:
        """For each field that has a length, the end that is cut off, if any."""
        cuts = self._by_field("truncate", self.truncate)
        for name in cuts.keys() - self._limits.keys() if isinstance(self.truncate, Mapping) else ():
            if cuts[name]:
                raise UsageError(f"truncate= names {name!r}, which has no length= to be cut to.")
        return {name: truncated_side(cuts.get(name, False)) for name in self._limits}

    def _by_field(self, option: str, given: Any) -> dict[str, Any]:
        padded = [name for name, field in self.fields.items() if field.kind == "array" and field.shape]
        if not isinstance(given, Mapping):
            return {} if given is None else dict.fromkeys(padded, given)
        known(option, given, padded)
        return dict(given)
