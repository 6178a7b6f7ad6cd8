"""Crops: a sample is `length` rows at a random place in one item."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...format import Store, UsageError
from ...format.errors import StrPath
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..options import flag, known, listed, one_of, whole_number
from ..ragged import most
from ..sampling.epoch import CROP, Epoch
from ..selection import Selection, item_dtype
from ..store_reader import StoreReader
from ..view import View, time_axes


class Crops(StoreReader):
    """All sequences are cropped at the same place, hashed from the seed, the epoch and the sample.

    Scalars, text and the fields named in `whole` come along uncut. Items shorter than `length` are skipped, and
    counted in `skipped`, or with `short="pad"` padded. `center` crops the middle, for evaluation. An array is cut
    along the axis that varies; one with several axes, of which none or several vary, needs `axis`.
    `StoreReader` has the other options.
    """

    shown = ("length", "short", "center")
    _unaligned = ", or leave one uncut with whole="

    def __init__(
        self,
        source: StrPath | Store,
        length: int,
        *,
        short: str = "skip",
        center: bool = False,
        whole: Any = (),
        axis: int | Mapping[str, int] | None = None,
        **options: Any,
    ) -> None:
        one_of("short", short, ("skip", "pad"))
        self.length, self.short, self.center = whole_number("length", length), short, flag("center", center)
        self._uncut, self._axis = listed(whole), axis
        super().__init__(source, **options)

    def __len__(self) -> int:
        return len(self.selection)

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
        return {name: View.of(field, axes.get(name)) for name, field in self.fields.items()}

    def _offer(self) -> dict[Key, Output]:
        return {
            Key(name): view.window(self.length) if name in self._cut else view.output()
            for name, view in self.views.items()
        }

    def _limit_to(self, selection: Selection) -> None:
        self.selection, view = selection, self.views[self._cut[0]]
        self._require_aligned((self.views[name] for name in self._cut), self._lengths)
        all_fit = view.is_sequence and view.field.min_length >= self.length
        if self.short == "skip" and not all_fit and len(selection):
            kept = (items[self._lengths(view, items) >= self.length] for items in selection.chunks())
            self.selection = Selection(np.concatenate([items.astype(item_dtype(self.store)) for items in kept]))
        self.skipped = len(selection) - len(self.selection)

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        located, leader = self._whole_items(self.selection.items(samples)), self.views[self._cut[0]]
        lengths = located[leader.key].extent[leader.time]
        spare = most(lengths - self.length, 0)
        places = spare // 2 if self.center else epoch.draw_below(spare + 1, CROP, samples)
        for view in map(self.views.__getitem__, self._cut):
            located[view.key] = view.cut(located[view.key], places, lengths - spare, self.length)
        return located
