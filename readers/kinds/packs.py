"""Packs: a sample is whole items, packed into `length` rows."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from ...format import Field, ShardsetError, Store, UsageError
from ...format.dtypes import Ints
from ...format.errors import StrPath
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..jit import compiled
from ..options import flag, whole_number
from ..ragged import as_array, expand, least, most
from ..sampling.epoch import Epoch
from ..sampling.shuffle import derive, permute
from ..selection import Selection, item_dtype
from ..store_reader import StoreReader, require_documents
from ..view import View
from .segments import SEGMENT_KEYS, segment_spans, sequence_outputs

_BLOCK = 2**18


class Packs(StoreReader):
    """Items are packed once, first-fit decreasing, within random blocks that follow from `seed`.

    With `shift`, "<field>.next" is each item moved on within itself: its last places are padding, and False in
    "<field>.next.mask". An item longer than `length` is an error, unless `truncate` keeps just its start; empty items
    are left out. `fill` is the share of rows in use. The extras include "position_ids", "segment_ids" and "cu_seqlens".
    `StoreReader` has the other options.
    """

    shown = ("length", "seed")

    def __init__(
        self,
        source: StrPath | Store,
        length: int,
        *,
        shift: int = 0,
        truncate: bool = False,
        seed: int = 0,
        **options: Any,
    ) -> None:
        self.length, self.shift = whole_number("length", length), whole_number("shift", shift, 0)
        self.truncate, self.seed = flag("truncate", truncate), whole_number("seed", seed, 0)
        super().__init__(source, **options)

    def __len__(self) -> int:
        return len(self._firsts) - 1

    def items_of(self, samples: Any) -> Any:
        return self._members[self._firsts[samples]].astype(np.int64)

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
        count, field = len(selection), next(iter(self.fields.values()))
        self._members = np.empty(count, item_dtype(self.store))
        firsts, packed, rows, blocks = [np.zeros(1, np.int64)], 0, 0, -(-count // _BLOCK)
        for block in range(blocks):
            positions = np.arange(count * block // blocks, count * (block + 1) // blocks)
            items = selection.items(permute(positions, count, derive(0, self.seed)))
            lengths = self._fitting(field, items)
            order, ends = np.empty(np.count_nonzero(lengths), np.int64), np.empty(len(lengths), np.int64)
            ends = ends[: _pack(lengths, self.length, order, ends)]
            self._members[packed : packed + len(order)] = items[order]
            firsts.append(packed + ends)
            packed, rows = packed + len(order), rows + int(lengths.sum())
        self._firsts = np.concatenate(firsts)
        self.fill = rows / max(1, len(self) * self.length)

    def _fitting(self, field: Field, items: Ints) -> Ints:
        lengths = field.spans(items, self.take)[1]
        if not self.truncate and (over := lengths > self.length).any():
            raise ShardsetError(
                f"item {items[over][0]:,} has {lengths[over][0]:,} rows of {field.name!r}, "
                f"more than a pack of {self.length:,}. Raise the length, pass truncate=True, or read it with Windows.",
                self.store.path,
                item=items[over][0],
                field=field.name,
            )
        return np.minimum(lengths, self.length)

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        samples = as_array(samples)
        owner, step = expand(self._firsts[samples + 1] - self._firsts[samples])
        items, located = self._members[self._firsts[samples][owner] + step].astype(np.int64), {}
        for views in self._sharing:
            start, lengths = views[0].field.spans(items, self.take)
            count = np.minimum(lengths, self.length)
            before = np.cumsum(count) - count
            inputs = Spans(start, count, (self.length,), owner, before - before[np.arange(len(step)) - step])
            targets = replace(inputs, start=start + self.shift, count=least(most(lengths - self.shift, 0), count))
            for view in views:
                located[view.key], located[view.next_key] = inputs, targets
        if SEGMENT_KEYS.intersection(self.keys.values()):
            located |= segment_spans(inputs, len(samples), self.length)
        return located


@compiled
def _pack(lengths: Ints, room: int, order: Ints, ends: Ints) -> int:
    """Fill one pack after another with the longest item that still fits, and return the number of packs.

    `order` receives the items, and `ends` where each pack ends among them.
    """
    longest = lengths.max()
    head, following = np.full(longest + 1, -1), np.empty(len(lengths), np.int64)  # a stack of items for each length
    for item in range(len(lengths)):
        following[item], head[lengths[item]] = head[lengths[item]], item
    shorter = np.arange(longest + 1)  # union-find: leads to the next length, downwards, that may have items left
    placed, packs, free = 0, 0, room
    while placed < len(order):
        length = min(free, longest)
        while length and head[length] < 0:
            shorter[length] = shorter[min(shorter[length], length - 1)]
            length = shorter[length]
        if length:
            order[placed], head[length] = head[length], following[head[length]]
            placed, free = placed + 1, free - length
        if not length or placed == len(order):
            ends[packs], packs, free = placed, packs + 1, room
    return packs
