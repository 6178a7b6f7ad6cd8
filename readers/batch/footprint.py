"""Which elements of some columns each of some runs of samples reads."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...format.read.remote_column import RemoteColumn
from ..gather.holdings import Ranges, Wanted
from ..ragged import spread
from .spans import Output, Spans


class Footprint:
    """Run i has samples `bounds[i]` to `bounds[i + 1]`. A cut from a value of several axes counts with its gaps."""

    def __init__(
        self,
        columns: Sequence[RemoteColumn],
        outputs: Mapping[str, Output],
        spans: Mapping[str, Spans],
        bounds: Sequence[int],
    ) -> None:
        self._keys: dict[RemoteColumn, list[tuple[Ranges, list[int]]]] = {}
        by_address = {column.address: column for column in columns}
        for key, output in outputs.items():
            own = spans[key]
            owner = np.arange(bounds[-1]) if own.owner is None else own.owner
            for column in (by_address[source] for source in np.unique(own.source).tolist() if source in by_address):
                starts = spread(own.start, len(owner)) * output.row_size
                # The gather is the one to report a span that leads outside.
                ends = (at.clip(0, len(column)) for at in (starts, starts + own.reach() * output.row_size))
                ranges = Ranges(*ends)
                real = (own.source == column.address) & (ranges.stops > ranges.starts)
                self._keys.setdefault(column, []).append(
                    (ranges.where(real), owner[real].searchsorted(bounds).tolist())
                )

    def ranges(self, first: int, stop: int) -> Wanted:
        """Those of runs `first` to `stop`."""
        wanted = {}
        for column, keys in self._keys.items():
            parts = [[ends[firsts[first] : firsts[stop]] for ends in ranges] for ranges, firsts in keys]
            wanted[column] = Ranges(*map(np.concatenate, zip(*parts, strict=True)))
        return wanted
