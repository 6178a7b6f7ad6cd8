"""Windows: a sample is `length` rows of the stream, across items and shards."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from ...format import Store
from ...format.errors import StrPath
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..options import flag, one_of, whole_number
from ..ragged import Sizes, least, most, pick
from ..sampling.epoch import Epoch
from ..store_reader import require_documents
from .origins import origin_spans
from .segments import SEGMENT_KEYS, segment_spans, sequence_outputs, shifted, unwanted_fields
from .stream import ItemStream, StreamReader


class Windows(StreamReader):
    """Windows start every `step` rows, by default `length`. With `shift`, "<field>.next" is the span moved on.

    The rows after the last whole window are the `tail`. "drop" leaves them out. "overlap" adds a window that ends
    with the stream. "pad" adds a padded one, and makes "<field>.next.mask" True just once for each target, even
    where windows overlap. With `isolate`, a target that would come from another item is padding instead.
    The extras include "position_ids", "segment_ids", "cu_seqlens", "item_ids" and "row_ids".
    `StreamReader` and `StoreReader` have the other options.
    """

    shown = ("length", "step", "shift", "tail")

    def __init__(
        self,
        source: StrPath | Store,
        length: int,
        *,
        step: int | None = None,
        shift: int = 0,
        tail: str = "drop",
        isolate: bool = False,
        **options: Any,
    ) -> None:
        one_of("tail", tail, ("drop", "pad", "overlap"))
        self.length, self.shift, self.tail = whole_number("length", length), whole_number("shift", shift, 0), tail
        self.step = self.length if step is None else whole_number("step", step)
        self.isolate = flag("isolate", isolate)
        self._unwanted = unwanted_fields(options)
        super().__init__(source, **options)
        self._segmented = self._wants(SEGMENT_KEYS)
        if self._segmented or self.isolate:
            require_documents(self.store, "boundaries for position ids" if self._segmented else "documents to isolate")

    def __len__(self) -> int:
        inputs = self._stream.runs.size - self.shift
        spare = inputs - self.length
        if spare < 0:
            return int(self.tail == "pad" and inputs > 0)
        whole = spare // self.step + 1
        if self.tail == "overlap":
            return whole + (spare % self.step > 0)
        return whole + (self.tail == "pad" and spare % self.step > 0 and whole * self.step < inputs)

    def _starts(self, samples: Any) -> Any:
        starts = samples * self.step
        return least(starts, self._stream.runs.size - self.shift - self.length) if self.tail == "overlap" else starts

    def _offer(self) -> dict[Key, Output]:
        return sequence_outputs(self, self.length, self.shift)

    def _needs_items(self) -> bool:
        return super()._needs_items() or (self.isolate and self.shift > 0)

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        starts, located = self._starts(samples), dict[Key, Spans]()
        counts: Sizes = self.length
        if self.tail == "pad":
            counts = least(self.length, self._stream.runs.size - self.shift - starts)
        for stream, views in self._streams:
            inputs, runs = stream.spans(starts, counts, self.length)
            if self.isolate and isinstance(stream, ItemStream):
                targets = shifted(inputs, self.shift, stream.rows_left(runs, inputs.start))
            else:
                targets = stream.spans(starts + self.shift, counts, self.length)[0] if self.shift else inputs
            for view in views:
                located[view.key], located[view.next_key] = inputs, targets
        if self.tail == "pad" and self.step < self.length:
            fresh = _marks_after(targets, (self.length - self.step) * (samples > 0))
            for name in self.fields:
                located[Key(name, ".next", ".mask")] = fresh
                located[Key(name, ".next", ".length")] = fresh.length(0, np.size(samples))
        if self._with_origins and isinstance(stream, ItemStream):
            located |= origin_spans(inputs, *stream.origins(runs, inputs.start))
        if self._segmented:
            located |= segment_spans(stream.by_item(inputs, np.size(samples)), np.size(samples), self.length)
        return located


def _marks_after(targets: Spans, scored: Sizes) -> Spans:
    """A mask of the targets, less the first of each sample, which the window before has `scored`."""
    begin = most(targets.offset, scored if targets.owner is None else pick(scored, targets.owner))
    return replace(targets, start=1, count=most(targets.offset + targets.count - begin, 0), offset=begin)
