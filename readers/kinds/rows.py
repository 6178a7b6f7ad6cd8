"""Rows: a sample is one row, whichever item it is in."""

from dataclasses import replace

from ...format import UsageError
from ...format.dtypes import Ints
from ..batch.keys import Key
from ..batch.spans import Output, Spans
from ..sampling.epoch import Epoch
from .stream import StreamReader


class Rows(StreamReader):
    """Fields read together must have the same lengths. `StoreReader` has the options."""

    def __len__(self) -> int:
        return len(self._stream)

    def _starts(self, samples: Ints) -> Ints:
        return samples

    def _offer(self) -> dict[Key, Output]:
        for field in self.fields.values():
            if field.kind != "array":
                raise UsageError(f"Rows can't read {field!r}, which is not an array.")
        return {Key(name): replace(view.output(), fixed=(), time=0, marks=()) for name, view in self.views.items()}

    def _locate(self, samples: Ints, epoch: Epoch) -> dict[Key, Spans]:
        return {Key(name): Spans(stream.rows(samples), 1) for stream, names in self._streams.items() for name in names}
