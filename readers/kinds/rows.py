"""Rows: a sample is one row, whichever item it is in."""

from dataclasses import replace
from typing import Any

from ...format import UsageError
from ..batch.buffers import copied
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..sampling.epoch import Epoch
from .origins import origin_outputs, origin_spans
from .stream import ItemStream, StreamReader


class Rows(StreamReader):
    """Fields read together must have the same lengths. The extras include "item_ids" and "row_ids".

    `StreamReader` and `StoreReader` have the options.
    """

    def __len__(self) -> int:
        return self._stream.runs.size

    def _starts(self, samples: Any) -> Any:
        return samples

    def _offer(self) -> dict[Key, Output]:
        for field in self.fields.values():
            if field.kind != "array":
                raise UsageError(f"Rows can't read {field!r}, which is not an array.")
        rows = {view.key: replace(view.output(), fixed=(), time=0, marks=()) for view in self.views.values()}
        return rows | origin_outputs()

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        located: dict[Key, Spans] = {}
        for stream, views in self._streams:
            runs, rows = stream.runs.locate(samples) if self._with_origins else (0, stream.runs.numbers(samples))
            for view in views:
                located[view.key] = Spans(rows, 1)
        if self._with_origins and isinstance(stream, ItemStream):
            located |= origin_spans(Spans(rows, 1), *stream.origins(runs, rows))
        return located

    def sample(self, number: int, epoch: Epoch) -> Any:
        """A bare row takes less time to copy than its spans take to make."""
        _, output, column = self._sources[0]
        if not self.bare or column is None or output.is_cast or len(self._streams) > 1:
            return super().sample(number, epoch)
        start = self._stream.runs.numbers(number) * output.row_size
        row = column.borrow(start, start + output.row_size)
        return copied(row if len(output.row) == 1 else row.reshape(output.row), output.dtype)
