"""Rows: a sample is one row, whichever item it is in."""

from dataclasses import replace
from typing import Any

from ...format import UsageError
from ..batch.buffers import copied
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..sampling.epoch import Epoch
from .stream import StreamReader


class Rows(StreamReader):
    """Fields read together must have the same lengths. `StoreReader` has the options."""

    def __len__(self) -> int:
        return len(self._stream)

    def _starts(self, samples: Any) -> Any:
        return samples

    def _offer(self) -> dict[Key, Output]:
        for field in self.fields.values():
            if field.kind != "array":
                raise UsageError(f"Rows can't read {field!r}, which is not an array.")
        return {Key(name): replace(view.output(), fixed=(), time=0, marks=()) for name, view in self.views.items()}

    def _locate(self, samples: Any, epoch: Epoch) -> dict[Key, Spans]:
        return {view.key: Spans(stream.rows(samples), 1) for stream, views in self._streams for view in views}

    def sample(self, number: int, epoch: Epoch) -> Any:
        """A bare row takes less time to copy than its spans take to make."""
        _, output, column = self._sources[0]
        if not self.bare or column is None or output.is_cast or len(self._streams) > 1:
            return super().sample(number, epoch)
        start = self._stream.rows(number) * output.row_size
        row = column.borrow(start, start + output.row_size)
        return copied(row if len(output.row) == 1 else row.reshape(output.row), output.dtype)
