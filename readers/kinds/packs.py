"""Packs: a sample is whole items, packed into `length` rows."""

import logging
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import replace

from ...format import Field, ShardsetError, Store, UsageError
from ...format.dtypes import Ints
from ...format.errors import StrPath
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..options import one_of, trim_of, truncated_side, whole_number
from ..ragged import as_array, most
from ..sampling.epoch import Epoch
from ..selection import Selection, item_dtype
from ..store_reader import StoreReader, require_documents
from ..view import View
from .origins import ORIGIN_KEYS, origin_spans
from .packing import Packing
from .segments import SEGMENT_KEYS, segment_spans, sequence_outputs, shifted, unwanted_fields


class Packs(StoreReader):
    """Items are packed once, first-fit decreasing, within random blocks that follow from `seed`.

    With `shift`, "<field>.next" is each item moved on within itself: its last places are padding, and False in
    "<field>.next.mask". An item longer than `length` is an error, unless `long="split"` cuts it into pieces that are
    packed like items, or `truncate` keeps just its start, or with "left" its end. `dropped` counts the rows which that
    loses, and `fill` is the share of the packs' rows in use. `trim` leaves out rows at each item's ends.
    The extras include "position_ids", "segment_ids", "cu_seqlens", "item_ids" and "row_ids".
    `StoreReader` has the other options.
    """

    shown = ("length", "seed")
    shown_unless: ClassVar = {"long": "error", "trim": (0, 0)}

    def __init__(
        self,
        source: StrPath | Store,
        length: int,
        *,
        shift: int = 0,
        long: str = "error",
        truncate: bool | str = False,
        trim: tuple[int, int] = (0, 0),
        seed: int = 0,
        **options: Any,
    ) -> None:
        one_of("long", long, ("error", "split"))
        self.length, self.shift = whole_number("length", length), whole_number("shift", shift, 0)
        self.long, self.trim, self.seed = long, trim_of(trim), whole_number("seed", seed, 0)
        self.truncate, self._cut_side, self._unwanted = truncate, truncated_side(truncate), unwanted_fields(options)
        if truncate and long == "split":
            raise UsageError('long="split" keeps all of a long item, and truncate= cuts it short. Pass only one.')
        super().__init__(source, **options)

    def __len__(self) -> int:
        return len(self._packing)

    def __repr__(self) -> str:
        return super().__repr__() + (f"; {self._loss()}" if self.dropped else "")

    def items_of(self, samples: Any) -> Any:
        return self._packing.first_items(samples)

    def parts_of(self, samples: Ints) -> Ints:
        raise UsageError("A pack holds items of any part. Make a Packs for each part, with parts=.")

    def _reads(self, field: Field) -> bool:
        return View.of(field).is_sequence

    def _offer(self) -> dict[Key, Output]:
        require_documents(self.store, "items to pack")
        return sequence_outputs(self, self.length, self.shift)

    def _limit_to(self, selection: Selection) -> None:
        super()._limit_to(selection)
        self._require_aligned(self.views.values(), self._lengths)
        self.dropped = 0
        self._packing = Packing(selection, self._measure, self.length, self.seed, item_dtype(self.store))
        self.fill = self._packing.rows / max(1, len(self) * self.length)
        if self.dropped:
            logging.getLogger("shardset").warning('%s: %s. long="split" keeps them.', self.store.path, self._loss())

    def _loss(self) -> str:
        share = self.dropped / (self.dropped + self._packing.rows)
        return f"truncating to {self.length:,} has dropped {self.dropped:,} rows, {share:.1%} of all"

    def _measure(self, items: Ints) -> Ints:
        """The rows to pack of some items. Those that are cut off are counted."""
        field = self._sharing[0][0].field
        lengths = np.maximum(field.spans(items, self.take)[1] - sum(self.trim), 0)
        if self.long == "split" or not (over := lengths > self.length).any():
            return lengths
        if not self.truncate:
            raise ShardsetError(
                f"item {items[over][0]:,} has {lengths[over][0]:,} rows of {field.name!r}, more than a pack of "
                f'{self.length:,}. Raise the length, pass long="split" to keep it all, or pass truncate=True.',
                self.store.path,
                item=items[over][0],
                field=field.name,
            )
        self.dropped += int((lengths[over] - self.length).sum())
        return np.minimum(lengths, self.length)

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        samples = as_array(samples)
        owner, place, items, pieces = self._packing.members(samples)
        found = [views[0].field.spans(items, self.take) for views in self._sharing]
        ends, first_rows = found[0][1] - self.trim[1], self.trim[0] + pieces * self.length
        if self._cut_side == "left":
            first_rows = most(first_rows, ends - self.length)
        rows_left = ends - first_rows
        count = np.minimum(rows_left, self.length)
        before = np.cumsum(count) - count
        members = Spans(0, count, (self.length,), owner, before - before[np.arange(len(place)) - place])
        located = segment_spans(members, len(samples), self.length) if self._wants(SEGMENT_KEYS) else {}
        if self._wants(ORIGIN_KEYS):
            located |= origin_spans(members, items, first_rows)
        for views, (start, lengths) in zip(self._sharing, found, strict=True):
            inputs = replace(members, start=start + first_rows, count=np.minimum(count, lengths))  # none, if absent
            targets = shifted(inputs, self.shift, rows_left) if self.shift else inputs
            for view in views:
                located[view.key], located[view.next_key] = inputs, targets
        return located
