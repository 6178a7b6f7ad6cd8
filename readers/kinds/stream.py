"""The rows of the selected items, end to end: what Rows and Windows read."""

import bisect
from abc import abstractmethod
from typing import Any

import numpy as np

from ...format import Field
from ...format.read.field import Take
from ..batch.spans import Spans
from ..ragged import Sizes, as_array, expand, pick, spread
from ..selection import Selection, along_runs
from ..store_reader import StoreReader
from ..view import View

_PROBES = 4096  # about as many lookups as cost the same as the call that makes them


class Stream:
    def __init__(self, view: View, selection: Selection, take: Take) -> None:
        self._view, self._field, self._take = view, view.field, take
        starts, counts = [np.zeros(0, np.int64)], [np.zeros(1, np.int64)]
        for firsts, lasts in selection.runs():
            start, stop = map(view.rows, (view.field.spans(firsts, take)[0], np.add(*view.field.spans(lasts, take))))
            starts.append(start[stop > start])
            counts.append((stop - start)[stop > start])
        self._starts, self._firsts = np.concatenate(starts), np.cumsum(np.concatenate(counts))
        self._size = int(self._firsts[-1])

    def __len__(self) -> int:
        return self._size

    def rows(self, positions: Any) -> Any:
        """The field's rows at some positions of the stream."""
        return along_runs(self._starts, self._firsts, positions)

    def spans(self, starts: Any, counts: Sizes, length: int) -> Spans:
        """Pieces of the stream, each at the start of a sample of `length` rows."""
        if len(self._starts) == 1:
            return Spans(self.rows(starts), counts, (length,))
        starts = as_array(starts)
        stops = starts + counts
        first = self._firsts.searchsorted(starts, "right") - 1
        owner, step = expand((self._firsts.searchsorted(stops) - first) * (stops > starts))
        run = first[owner] + step
        begin, end = np.maximum(starts[owner], self._firsts[run]), np.minimum(stops[owner], self._firsts[run + 1])
        return Spans(
            self._starts[run] + begin - self._firsts[run], end - begin, (length,), owner, begin - starts[owner]
        )

    def by_item(self, spans: Spans, samples: int) -> Spans:
        """The same rows, cut again wherever an item ends."""
        starts = spread(spans.start, samples)
        stops = starts + spans.count
        edges = np.concatenate([starts, np.maximum(starts, stops - 1)])
        found = np.array(list(map(self.items, edges.tolist()))) if len(edges) == 2 else self.items(edges)
        first, last = found[: len(starts)], found[len(starts) :]
        parent, step = expand(last - first + 1)
        item_starts, lengths = self._field.spans(first[parent] + step, self._take)
        begin, end = np.maximum(starts[parent], item_starts), np.minimum(stops[parent], item_starts + lengths)
        real = end > begin
        parent, begin, end = parent[real], begin[real], end[real]
        owner = parent if spans.owner is None else spans.owner[parent]
        return Spans(begin, end - begin, spans.extent, owner, pick(spans.offset, parent) + begin - starts[parent])

    def items(self, rows: Any) -> Any:
        """The item that holds each of the field's rows, by searching the offsets where they lie on disk."""
        offsets, width, rows = self._field.offsets, self._field.items, self._view.stored_rows(rows)
        if offsets is None:
            return rows // max(1, self._field.max_length)
        if type(rows) is int:
            return bisect.bisect_right(range(width), rows, key=lambda item: offsets.borrow(item, item + 1).item()) - 1
        low, ways = np.zeros(len(rows), np.int64), min(64, max(2, _PROBES // max(1, len(rows))))
        while width > 1:
            width = -(-width // ways)
            probes = np.minimum(low[:, None] + width * np.arange(1, ways), self._field.items)
            passed = self._take(offsets, probes.ravel(), 1).reshape(probes.shape) <= rows[:, None]
            low += width * passed.sum(axis=1)
        return np.minimum(low, self._field.items - 1)


class StreamReader(StoreReader):
    """A reader of the streams of fields that have the same lengths."""

    def items_of(self, samples: Any) -> Any:
        return self._stream.items(self._stream.rows(self._starts(samples)))

    @abstractmethod
    def _starts(self, samples: Any) -> Any:
        """Where in the stream each sample begins."""

    def _reads(self, field: Field) -> bool:
        return View.of(field).is_sequence

    def _limit_to(self, selection: Selection) -> None:
        super()._limit_to(selection)
        self._require_aligned(self.views.values(), lambda view, items: view.rows(view.field.spans(items, self.take)[1]))
        self._streams: list[tuple[Stream, list[View]]] = []
        for views in self._sharing:
            for ratio in dict.fromkeys(view.ratio for view in views):
                alike = [view for view in views if view.ratio == ratio]
                self._streams.append((Stream(alike[0], selection, self.take), alike))
        self._stream = self._streams[0][0]
