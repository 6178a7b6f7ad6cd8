"""Crops: a sample is `length` frames at a random place in one item."""

import functools
import logging
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from ...format import ShardsetError, Store, UsageError
from ...format.dtypes import Ints
from ...format.errors import StrPath
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..options import flag, known, listed, one_of, trim_of, whole_number
from ..ragged import least, most
from ..sampling.epoch import CROP, Epoch
from ..selection import Selection, item_dtype
from ..store_reader import StoreReader
from ..view import View, time_axes
from .origins import ORIGIN_KEYS, origin_outputs, origin_spans
from .rates import Rates


class Crops(StoreReader):
    """All sequences are cropped at the same place, hashed from the seed, the epoch and the sample.

    Scalars, text and the fields named in `whole` come along uncut. Items shorter than `length` are skipped, and
    counted in `skipped`, or with `short="pad"` padded. `center` crops the middle, for evaluation. An array is cut
    along the axis that varies; one with several axes, of which none or several vary, needs `axis`.
    `rates` gives the fields that have more or less than one row for each of the `length` frames. `trim` leaves out
    frames at each item's ends. The extras include "item_ids" and "row_ids", which count frames.
    `StoreReader` has the other options.
    """

    shown = ("length", "short", "center")
    shown_unless: ClassVar = {"trim": (0, 0)}
    _unaligned = ", leave one uncut with whole=, or give rates=, which also lets lengths differ by a frame or two"

    def __init__(
        self,
        source: StrPath | Store,
        length: int,
        *,
        short: str = "skip",
        center: bool = False,
        whole: Any = (),
        rates: Mapping[str, float | Fraction] | None = None,
        trim: tuple[int, int] = (0, 0),
        axis: int | Mapping[str, int] | None = None,
        **options: Any,
    ) -> None:
        one_of("short", short, ("skip", "pad"))
        self.length, self.short, self.center = whole_number("length", length), short, flag("center", center)
        self._uncut, self._axis, self._given_rates, self.trim = listed(whole), axis, rates, trim_of(trim)
        super().__init__(source, **options)

    def __len__(self) -> int:
        return len(self.selection)

    def split(self, fraction: float, seed: int = 0, *, by: str | None = None) -> tuple["Crops", "Crops"]:
        """Only the items that are long enough are split. Runs of release 0.1.0 depend on that."""
        sides = super().split(fraction, seed, by=by)
        if self.skipped and by is None:
            logging.getLogger("shardset").warning(
                "%s: without its %s short items, this split holds out other items than that of another reader would. "
                "To use one split for several readers, split an Items, and pass each side's item_numbers() as items=.",
                self.store.path,
                f"{self.skipped:,}",
            )
        return sides

    def _views(self) -> dict[str, View]:
        known("whole", self._uncut, self.fields)
        cut = {n: f for n, f in self.fields.items() if f.kind == "array" and f.shape and n not in self._uncut}
        if not cut:
            raise UsageError(f"Crops finds no sequence to crop among {list(self.fields.values())}.")
        self._cut, axes = list(cut), time_axes(self._axis, cut)
        for name, field in cut.items():
            if len(field.shape) > 1 and field.shape.count(None) != 1 and name not in axes:
                raise UsageError(
                    f"Any axis of {field!r} could be its time. Choose one, as with axis={{{name!r}: 0}} or "
                    f"axis={{{name!r}: -1}}, or leave it uncut with whole={name!r}."
                )
        self._rates = Rates(self._given_rates, self._cut, self.length)
        self._first_frame = -(-self.trim[0] // self._rates.step) * self._rates.step
        return {name: View.of(field, axes.get(name)) for name, field in self.fields.items()}

    def _offer(self) -> dict[Key, Output]:
        offered = {view.key: view.output() for view in self.views.values()}
        for name in self._cut:
            offered[Key(name)] = self.views[name].window(self._rates.rows(name, self.length))
        return offered | origin_outputs(self.length)

    def _limit_to(self, selection: Selection) -> None:
        self.selection, views = selection, [self.views[name] for name in self._cut]
        self._with_origins = self._wants(ORIGIN_KEYS)
        # The fields whose lengths decide an item's frames. Where all must agree, one stands for the rest.
        self._measured = views if self._rates.slack else views[:1]
        if not self._rates.slack:
            self._require_aligned(views, self._lengths)
        leader = views[0]
        all_fit = leader.is_sequence and leader.field.min_length >= self._first_frame + self.length + self.trim[1]
        if len(selection) and (self._rates.slack or (self.short == "skip" and not all_fit)):
            kept = np.concatenate([self._kept(items).astype(item_dtype(self.store)) for items in selection.chunks()])
            # Saved states know a table by its fingerprint, so one that 0.1.0 made stays, even if it holds every item.
            self.selection = selection if self._rates.slack and len(kept) == len(selection) else Selection(kept)
        self.skipped = len(selection) - len(self.selection)

    def _kept(self, items: Ints) -> Ints:
        lengths = [self._lengths(view, items) for view in self._measured]
        frames = np.stack([self._rates.frames(name, rows) for name, rows in zip(self._cut, lengths, strict=False)])
        if (apart := np.ptp(frames, axis=0) > self._rates.slack).any():
            at = int(apart.argmax())
            ends = int(frames[:, at].argmin()), int(frames[:, at].argmax())
            found = " but ".join(
                f"{lengths[n][at]:,} rows of {self._cut[n]!r} ({frames[n, at]:,} frames)" for n in ends
            )
            raise ShardsetError(
                f"item {items[at]:,} has {found}, which is more than {self._rates.slack} frames apart. "
                "Check rates=, leave a field uncut with whole=, or leave the item out with items=.",
                self.store.path,
                item=items[at],
                field=self._cut[ends[1]],
            )
        return items[self._usable(lengths) >= self.length] if self.short == "skip" else items

    def _usable(self, lengths: list[Any]) -> Any:
        """The frames that a crop may take, from the lengths of the measured fields."""
        frames = functools.reduce(least, map(self._rates.frames, self._cut, lengths))
        return most(frames - self._first_frame - self.trim[1], 0) if any(self.trim) else frames

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        items, rates = self.selection.items(samples), self._rates
        located = self._whole_items(items)
        usable = self._usable([located[view.key].extent[view.time] for view in self._measured])
        frames = least(usable, self.length)
        last_place = (usable - frames) // rates.step
        place = last_place // 2 if self.center else epoch.draw_below(last_place + 1, CROP, samples)
        first = self._first_frame + place * rates.step
        for name in self._cut:
            view, extent = self.views[name], (rates.rows(name, count) for count in (first, frames, self.length))
            located[view.key] = view.cut(located[view.key], *extent)
        if self._with_origins:
            located |= origin_spans(Spans(0, frames, (self.length,)), items, first)
        return located
