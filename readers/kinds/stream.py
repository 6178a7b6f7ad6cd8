"""The rows of the selected items, end to end: what Rows and Windows read."""

import bisect
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from ...format import Field, Store
from ...format.errors import StrPath
from ...format.read.field import Take
from ..batch.spans import Spans
from ..options import trim_of
from ..ragged import Sizes, expand, pick, spread
from ..runs import Runs
from ..selection import Selection
from ..store_reader import StoreReader, require_documents
from ..view import View
from .origins import ORIGIN_KEYS

_PROBES = 4096  # about as many lookups as cost the same as the call that makes them


class Stream:
    """It keeps nothing for each item of a run, and searches the index for an item where it must."""

    def __init__(self, view: View, selection: Selection, take: Take) -> None:
        self._view, self._field, self._selection, self._take = view, view.field, selection, take
        self.runs = self._find_runs()
        self._is_one_run = len(self.runs.starts) == 1

    def spans(self, starts: Any, counts: Sizes, length: int) -> tuple[Spans, Sizes]:
        """Pieces of the stream, each at the start of a sample of `length` rows; and the run that each span is in."""
        if self._is_one_run:
            return Spans(self.runs.numbers(starts), counts, (length,)), 0
        cut = self.runs.cut(starts, counts)
        return Spans(cut.start, cut.length, (length,), cut.owner, cut.offset), cut.run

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

    def _find_runs(self) -> Runs:
        starts, counts = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for firsts, lasts in self._selection.runs():
            start, stop = self._field.spans(firsts, self._take)[0], np.add(*self._field.spans(lasts, self._take))
            starts.append(self._view.rows(start))
            counts.append(self._view.rows(stop - start))
        return Runs(np.concatenate(starts), np.concatenate(counts))


class ItemStream(Stream):
    """Each selected item, less its trimmed rows, is a run of its own. That takes a table, but no search on disk."""

    def __init__(self, view: View, selection: Selection, take: Take, trim: tuple[int, int]) -> None:
        self._trim = trim
        super().__init__(view, selection, take)
        self._is_one_run = False  # so that its spans always say whose they are

    def by_item(self, spans: Spans, samples: int) -> Spans:
        return spans

    def origins(self, runs: Any, rows: Any) -> tuple[Any, Any]:
        """For some of the field's rows, in these runs: the store's item, and the row within it."""
        return self._selection.items(runs), rows - self.runs.starts[runs] + self._trim[0]

    def rows_left(self, runs: Any, rows: Any) -> Any:
        """How many rows each of those items has from there on."""
        return self.runs.firsts[runs + 1] - self.runs.firsts[runs] - (rows - self.runs.starts[runs])

    def _find_runs(self) -> Runs:
        starts, counts = np.empty(len(self._selection), np.int64), np.empty(len(self._selection), np.int64)
        done = 0
        for items in self._selection.chunks():
            start, count = map(self._view.rows, self._field.spans(items, self._take))
            starts[done : done + len(items)] = start + self._trim[0]
            counts[done : done + len(items)] = np.maximum(count - sum(self._trim), 0)
            done += len(items)
        return Runs(starts, counts)


class StreamReader(StoreReader):
    """A reader of the streams of fields that have the same lengths. `trim` leaves out rows at each item's ends."""

    shown_unless: ClassVar = {"trim": (0, 0)}

    def __init__(self, source: StrPath | Store, *, trim: tuple[int, int] = (0, 0), **options: Any) -> None:
        self.trim = trim_of(trim)
        super().__init__(source, **options)
        if any(self.trim):
            require_documents(self.store, "documents to trim")

    def items_of(self, samples: Any) -> Any:
        return self._stream.items(self._stream.runs.numbers(self._starts(samples)))

    @abstractmethod
    def _starts(self, samples: Any) -> Any:
        """Where in the stream each sample begins."""

    def _needs_items(self) -> bool:
        """Whether it must know the item of every row that it reads."""
        return any(self.trim) or self._wants(ORIGIN_KEYS)

    def _reads(self, field: Field) -> bool:
        return View.of(field).is_sequence

    def _limit_to(self, selection: Selection) -> None:
        super()._limit_to(selection)
        self._require_aligned(self.views.values(), lambda view, items: view.rows(view.field.spans(items, self.take)[1]))
        self._streams: list[tuple[Stream, list[View]]] = []
        for views in self._sharing:
            for ratio in dict.fromkeys(view.ratio for view in views):
                alike = [view for view in views if view.ratio == ratio]
                what = alike[0], selection, self.take
                self._streams.append((ItemStream(*what, self.trim) if self._needs_items() else Stream(*what), alike))
        self._stream = self._streams[0][0]
        self._with_origins = self._wants(ORIGIN_KEYS)
