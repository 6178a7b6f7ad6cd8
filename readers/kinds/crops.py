"""Crops: a sample is `length` rows at a random place in one item."""

from typing import Any

import numpy as np

from ...format import Store, UsageError
from ...format.dtypes import Ints
from ...format.errors import StrPath
from ..batch.keys import Key, field_output
from ..batch.spans import Output, Spans
from ..options import known, listed, one_of, whole_number
from ..sampling.epoch import CROP, Epoch
from ..selection import Selection, item_dtype
from ..store_reader import StoreReader, is_sequence
from .items import item_output, whole_items


class Crops(StoreReader):
    """All sequences are cropped at the same place, hashed from the seed, the epoch and the item.

    Scalars, text and the fields named in `whole` come along uncut. Items shorter than `length` are skipped, and
    counted in `skipped`, or with `short="pad"` padded. `center` crops the middle, for evaluation.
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
        **options: Any,
    ) -> None:
        one_of("short", short, ("skip", "pad"))
        self.length, self.short, self.center = whole_number("length", length), short, center
        self._uncut = listed(whole)
        super().__init__(source, **options)

    def __len__(self) -> int:
        return len(self.selection)

    def _offer(self) -> dict[Key, Output]:
        known("whole", self._uncut, self.fields)
        self._cut = [name for name, field in self.fields.items() if is_sequence(field) and name not in self._uncut]
        if not self._cut:
            raise UsageError(f"Crops finds no sequence to crop among {list(self.fields.values())}.")
        return {
            Key(name): field_output(field, (self.length,)) if name in self._cut else item_output(field)
            for name, field in self.fields.items()
        }

    def _limit_to(self, selection: Selection) -> None:
        field = self.fields[self._cut[0]]
        self.selection = selection
        self._aligned(self.fields[name] for name in self._cut)
        if self.short == "skip" and field.min_length < self.length and len(selection):
            kept = (items[self._lengths(field, items) >= self.length] for items in selection.chunks())
            self.selection = Selection(np.concatenate([items.astype(item_dtype(self.store)) for items in kept]))
        self.skipped = len(selection) - len(self.selection)

    def _locate(self, samples: Ints, epoch: Epoch) -> dict[Key, Spans]:
        items = self.selection.items(samples)
        located = whole_items(self.fields, items, self.take)
        lengths = located[Key(self._cut[0])].count
        spare = np.maximum(lengths - self.length, 0)
        if self.center:
            places = spare // 2
        else:
            places = (epoch.keys(CROP, items) % (spare + 1).astype(np.uint64)).astype(np.int64)
        for spans in (located[Key(name)] for name in self._cut):
            spans.start, spans.count, spans.extent = spans.start + places, lengths - spare, (self.length,)
        return located
