"""The blocks that the lanes of some steps begin to read, as ranges of columns.

A moment is a position that also counts the epochs before it.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Ints
from ...format.read.remote_column import RemoteColumn
from ..batch.footprint import Footprint
from ..gather.holdings import Wanted, requests_for
from ..kinds.laps import Lap
from ..kinds.mix import Mix
from ..ragged import expand
from ..reader import Reader
from ..sampling.epoch import Epoch
from ..sampling.lanes import Visits
from ..sampling.schedule import Steps

_MOST_SAMPLES = 2**20  # that are located at once, and so in one block
_MOST_SLACK = 4  # turns
_EPOCH = 2**53  # moments in an epoch


ColumnRuns = dict[RemoteColumn, list[tuple[int, int]]]


class LaneBlock(NamedTuple):
    """The `runs` of elements that are needed from some `step` on, and `until` a moment."""

    step: int
    runs: ColumnRuns
    until: int


class _Stretch(NamedTuple):
    """Some of the steps' samples, at `places` among them, that one reader gives in one `epoch` of its own.

    `ends` are the positions in the steps' epoch by which their `visits` are over.
    """

    reader: Reader
    epoch: Epoch
    places: Ints
    visits: Visits
    ends: Ints


class LaneBlocks:
    """`visits` are those of a reader that is no Mix."""

    def __init__(self, reader: Reader, visits: Callable[[Steps], Visits]) -> None:
        self._reader, self._visits = reader, visits
        self._begun: dict[Hashable, int] = {}  # until some moment

    def moment(self, steps: Steps, stop: int) -> int:
        """Of the last sample before a step."""
        return _epoch_start(steps) + int(steps.positions[steps.bounds[stop] - 1])

    def begun_in(self, steps: Steps) -> deque[LaneBlock]:
        """Those that no earlier steps have read from, in the order in which they are needed."""
        found = [block for stretch in self._stretches(steps) for block in self._new_blocks(stretch, steps)]
        now = self.moment(steps, len(steps.cursors))
        self._begun = {name: until for name, until in self._begun.items() if until > now}
        return deque(sorted(found, key=lambda block: block.step))

    def _stretches(self, steps: Steps) -> Iterator[_Stretch]:
        places = np.arange(len(steps.positions))
        if isinstance(self._reader, Mix):
            for stretch in _of_mix(self._reader, steps.epoch, places, steps.positions):
                yield stretch._replace(ends=steps.positions[stretch.places] + stretch.ends)
        elif self._reader.gather.absent():
            visits = self._visits(steps)
            yield _Stretch(self._reader, steps.epoch, places, visits, visits.last)

    def _new_blocks(self, stretch: _Stretch, steps: Steps) -> Iterator[LaneBlock]:
        firsts, counts, origin = stretch.visits.first, stretch.visits.stop - stretch.visits.first, _epoch_start(steps)
        lap, new = (origin, stretch.epoch.seed, int(stretch.epoch.number)), []
        for at in np.sort(np.unique(firsts, return_index=True)[1]).tolist():
            if (name := (lap, firsts.item(at))) not in self._begun and counts[at] <= _MOST_SAMPLES:
                self._begun[name] = origin + stretch.ends.item(at)
                new.append(at)
        first_steps = steps.bounds.searchsorted(stretch.places[new], "right") - 1
        runs = _footprints(stretch, firsts[new], counts[new])
        return map(LaneBlock, first_steps.tolist(), runs, (origin + end for end in stretch.ends[new].tolist()))


def _of_mix(mix: Mix, epoch: Epoch, places: Ints, positions: Ints) -> Iterator[_Stretch]:
    """Their `ends` count from their own positions. They are estimates, and rather late than early."""
    assert epoch.laning is not None
    shares = (epoch.blend or mix.blend).shares
    weights = {share.source: share.weight for share in shares}
    slack = epoch.laning.lanes * min(len(shares), _MOST_SLACK)  # the sources of a lane take turns only roughly
    for lap in mix.laps(positions, epoch):
        pace = sum(weights.values()) / weights[lap.source]
        for stretch in _of_lap(mix, lap._replace(places=places[lap.places])):
            ends = np.minimum((stretch.ends + slack) * pace, mix.size_in(epoch))
            yield stretch._replace(ends=ends.astype(np.int64))


def _of_lap(mix: Mix, lap: Lap) -> Iterator[_Stretch]:
    reader = mix.readers[lap.source]
    if isinstance(reader, Mix):
        yield from _of_mix(reader, lap.epoch, lap.places, lap.positions)
    elif reader.gather.absent():
        visits = mix.lap_orders.of(lap).visits(lap.positions)
        yield _Stretch(reader, lap.epoch, lap.places, visits, visits.last - lap.positions)


def _footprints(stretch: _Stretch, firsts: Ints, counts: Ints) -> Iterator[ColumnRuns]:
    reader, most = stretch.reader, max(1, _MOST_SAMPLES // int(counts.max(initial=1)))
    for at in range(0, len(firsts), most):
        block, sample = expand(sizes := counts[at : at + most])
        spans = reader.spans(firsts[at + block] + sample, stretch.epoch)
        footprint = Footprint(reader.gather.absent(), reader.outputs, spans, [0, *sizes.cumsum().tolist()])
        yield from (_runs(footprint.ranges(number, number + 1)) for number in range(len(sizes)))


def _runs(wanted: Wanted) -> ColumnRuns:
    """Samples that lie apart, as those of Packs do, gain nothing from being fetched early."""
    runs = {column: requests_for(column, ranges) for column, ranges in wanted.items()}
    return {column: some for column, some in runs.items() if 0 < 2 * len(some) <= len(wanted[column].starts)}


def _epoch_start(steps: Steps) -> int:
    return int(steps.epoch.number) * _EPOCH
