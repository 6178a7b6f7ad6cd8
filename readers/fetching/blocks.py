"""The blocks that the lanes of some steps begin to read, as ranges of columns."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Ints
from ...format.read.remote_column import RemoteColumn
from ..batch.footprint import Footprint
from ..gather.holdings import Wanted, requests_for
from ..ragged import expand
from ..reader import Reader
from ..sampling.lanes import Visits
from ..sampling.schedule import Steps

_MOST_SAMPLES = 2**20  # that are located at once, and so in one block
_EPOCH = 2**53  # moments, which count positions across epochs


ColumnRuns = dict[RemoteColumn, list[tuple[int, int]]]


class LaneBlock(NamedTuple):
    """The `runs` of elements that are needed from some `step` on, and `until` a moment."""

    step: int
    runs: ColumnRuns
    until: int


class LaneBlocks:
    def __init__(self, reader: Reader, visits: Callable[[Steps], Visits]) -> None:
        self._reader, self._visits = reader, visits
        self._begun: set[int] = set()  # by the moments at which they end

    def moment(self, steps: Steps, stop: int) -> int:
        """Of the last sample before a step."""
        return _epoch_start(steps) + int(steps.positions[steps.bounds[stop] - 1])

    def begun_in(self, steps: Steps) -> deque[LaneBlock]:
        """Those that no earlier steps have read from, in the order in which they are needed."""
        columns = self._reader.gather.absent()
        if not columns:
            return deque()
        visits, origin = self._visits(steps), _epoch_start(steps)
        lasts, places = np.unique(visits.last, return_index=True)
        is_new = np.array([origin + last not in self._begun for last in lasts.tolist()], bool)
        places = np.sort(places[is_new & (visits.stop - visits.first <= _MOST_SAMPLES)[places]])
        now = self.moment(steps, len(steps.cursors))
        self._begun = {end for end in (*self._begun, *(origin + last for last in lasts.tolist())) if end > now}
        first_steps, ends = steps.bounds.searchsorted(places, "right") - 1, visits.last[places]
        footprints = self._footprints(steps, visits.first[places], (visits.stop - visits.first)[places])
        blocks = zip(first_steps.tolist(), footprints, ends.tolist(), strict=True)
        return deque(LaneBlock(step, runs, origin + end) for step, runs, end in blocks)

    def _footprints(self, steps: Steps, firsts: Ints, counts: Ints) -> Iterator[ColumnRuns]:
        reader, most = self._reader, max(1, _MOST_SAMPLES // int(counts.max(initial=1)))
        for at in range(0, len(firsts), most):
            block, sample = expand(sizes := counts[at : at + most])
            spans = reader.spans(firsts[at + block] + sample, steps.epoch)
            footprint = Footprint(reader.gather.absent(), reader.outputs, spans, [0, *sizes.cumsum().tolist()])
            yield from (_runs(footprint.ranges(number, number + 1)) for number in range(len(sizes)))


def _runs(wanted: Wanted) -> ColumnRuns:
    """Samples that lie apart, as those of Packs do, gain nothing from being fetched early."""
    runs = {column: requests_for(column, ranges) for column, ranges in wanted.items()}
    return {column: some for column, some in runs.items() if 0 < 2 * len(some) <= len(wanted[column].starts)}


def _epoch_start(steps: Steps) -> int:
    return int(steps.epoch.number) * _EPOCH
