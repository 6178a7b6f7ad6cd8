"""Windows: a sample is `length` rows of the stream, across items and shards."""

from typing import Any

import numpy as np

from ...format import Store
from ...format.errors import StrPath
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..options import one_of, whole_number
from ..ragged import Sizes, least
from ..sampling.epoch import Epoch
from ..store_reader import require_documents
from .segments import SEGMENT_KEYS, segment_spans, sequence_outputs
from .stream import StreamReader


class Windows(StreamReader):
    """Windows start every `step` rows, by default `length`. With `shift`, "<field>.next" is the span moved on.

    The rows after the last whole window are the `tail`. "drop" leaves them out. "overlap" adds a window that ends
    with the stream. "pad" adds a padded one, and makes "<field>.next.mask" True just once for each target, even
    where windows overlap. The extras include "position_ids", "segment_ids" and "cu_seqlens".
    `StoreReader` has the other options.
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
        **options: Any,
    ) -> None:
        one_of("tail", tail, ("drop", "pad", "overlap"))
        self.length, self.shift, self.tail = whole_number("length", length), whole_number("shift", shift, 0), tail
        self.step = self.length if step is None else whole_number("step", step)
        super().__init__(source, **options)
        self._segmented = not SEGMENT_KEYS.isdisjoint(self.keys.values())
        if self._segmented:
            require_documents(self.store, "boundaries for position ids")

    def __len__(self) -> int:
        inputs = len(self._stream) - self.shift
        spare = inputs - self.length
        if spare < 0:
            return int(self.tail == "pad" and inputs > 0)
        whole = spare // self.step + 1
        if self.tail == "overlap":
            return whole + (spare % self.step > 0)
        return whole + (self.tail == "pad" and spare % self.step > 0 and whole * self.step < inputs)

    def _starts(self, samples: Any) -> Any:
        starts = samples * self.step
        return least(starts, len(self._stream) - self.shift - self.length) if self.tail == "overlap" else starts

    def _offer(self) -> dict[Key, Output]:
        return sequence_outputs(self, self.length, self.shift)

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        starts = self._starts(samples)
        located: dict[Key, Spans] = {}
        counts: Sizes = self.length
        if self.tail == "pad":
            counts = least(self.length, len(self._stream) - self.shift - starts)
        for stream, views in self._streams:
            inputs = stream.spans(starts, counts, self.length)
            targets = stream.spans(starts + self.shift, counts, self.length) if self.shift else inputs
            for view in views:
                located[view.key], located[view.next_key] = inputs, targets
        if self.tail == "pad" and self.step < self.length:
            scored = (self.length - self.step) * (samples > 0)
            fresh = Spans(1, counts - scored, (self.length,), offset=scored)
            for name in self.fields:
                located |= {Key(name, ".next", ".mask"): fresh, Key(name, ".next", ".length"): Spans(fresh.count, 1)}
        if self._segmented:
            items = self._stream.by_item(self._stream.spans(starts, counts, self.length), np.size(samples))
            located |= segment_spans(items, np.size(samples), self.length)
        return located
