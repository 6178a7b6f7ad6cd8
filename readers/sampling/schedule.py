"""Deals an epoch's batches to ranks. Every step is a pure function of the cursor that stands before it."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...format import UsageError
from ...format.dtypes import Ints
from .batching import EqualBatches, SortedBatches
from .epoch import Epoch
from .position import Cursor

Batching = EqualBatches | SortedBatches

_MOST_STEPS, _MOST_SAMPLES = 256, 2**17
_MOST_COUNTED = 2**10


class Steps(NamedTuple):
    """Some steps of one rank in one epoch: step i has `samples[bounds[i]:bounds[i + 1]]`, and leaves `cursors[i]`."""

    epoch: Epoch
    samples: Ints
    positions: Ints  # of those samples, in the epoch's order
    bounds: Ints
    starts: list[int]  # the first position of each step
    cursors: list[Cursor]
    filler: list[bool]

    def cut(self, count: int) -> tuple["Steps", "Steps"]:
        """The first `count` steps, and the rest."""
        count = min(count, len(self.cursors))
        return self._slice(0, count), self._slice(count, len(self.cursors))

    def _slice(self, first: int, stop: int) -> "Steps":
        bounds, steps = self.bounds[first : stop + 1], slice(first, stop)
        some = slice(bounds[0], bounds[-1])
        per_step = self.starts[steps], self.cursors[steps], self.filler[steps]
        return Steps(self.epoch.of(some), self.samples[some], self.positions[some], bounds - bounds[0], *per_step)


@dataclass(frozen=True)
class Schedule:
    batches_of: Callable[[int], Batching]
    rank: int
    world: int
    multiple: int
    drop_last: bool
    even: bool
    interleaved: bool = False  # whether the ranks take a step's positions in turn, instead of a run each

    def steps(self, cursor: Cursor, end: int | None) -> Iterator[Steps]:
        """This rank's steps from `cursor` up to epoch `end`, one at first and then many at a time."""
        count = 1
        while end is None or cursor.epoch < end:
            epoch, batches = cursor.epoch, self.batches_of(cursor.epoch)
            while cursor.epoch == epoch:
                cuts, last = self._cuts(batches, cursor, count)
                if end is None and len(cuts) == 1 and not cursor.position:
                    raise UsageError(f"An epoch of {batches.size:,} samples has no step, so an endless run has none.")
                steps, cursor = self._deal(batches, cursor, cuts, last)
                if steps.cursors:
                    yield steps
                    fitting = _MOST_SAMPLES * len(steps.cursors) // len(steps.samples)
                    count = max(1, min(8 * count, _MOST_STEPS, fitting))
                elif end is None and batches.size <= self.rank:
                    raise UsageError(f"With even=False, an epoch of {batches.size:,} has nothing for rank {self.rank}.")

    def length(self, epoch: int) -> int:
        """This rank's steps in a whole epoch."""
        batches = self.batches_of(epoch)
        skipped = max(0, batches.count() // self.world - 2 * self.multiple)  # the steps that are sure to be plain
        cursor = Cursor(epoch, batches.start_of(skipped * self.world), skipped)
        return skipped + self._own_steps(self._cuts(batches, cursor, 4 * self.multiple)[0])

    def steps_left(self, cursor: Cursor) -> int:
        """This rank's steps from a cursor to the end of its epoch."""
        batches, steps, last = self.batches_of(cursor.epoch), 0, False
        while not last:
            cuts, last = self._cuts(batches, cursor, _MOST_COUNTED)
            steps += self._own_steps(cuts)
            cursor = Cursor(cursor.epoch, int(cuts[-1]), cursor.step + _MOST_COUNTED)
        return steps

    def cursor_at(self, epoch: int, position: int, entered: Cursor) -> Cursor:
        """With the steps that lead there, which decide how `multiple` cuts the epoch's last ones.

        They count from where the run has `entered` the epoch, if it did, since earlier ones may have had other sizes.
        """
        cursor = entered if entered.epoch == epoch and entered.position <= position else Cursor(epoch)
        batches, last = self.batches_of(epoch), self.multiple == 1
        while not last and cursor.position < position:
            cuts, last = self._cuts(batches, cursor, _MOST_COUNTED)
            steps = int(cuts[: -1 : self.world].searchsorted(position))
            cursor = Cursor(epoch, int(cuts[steps * self.world]), cursor.step + steps)
        return cursor._replace(position=position)

    def _own_steps(self, cuts: Ints) -> int:
        _, sizes = self._own_batches(cuts)
        return len(sizes) if self.even else int(np.count_nonzero(sizes))

    def _own_batches(self, cuts: Ints) -> tuple[Ints, Ints]:
        """The first position of this rank's batch in each step, and its size."""
        if not self.interleaved:
            return cuts[:-1][self.rank :: self.world], np.diff(cuts)[self.rank :: self.world]
        edges = cuts[:: self.world]
        starts = edges[:-1] + (self.rank - edges[:-1]) % self.world
        return starts, -(-(edges[1:] - starts) // self.world)

    def _cuts(self, batches: Batching, cursor: Cursor, count: int) -> tuple[Ints, bool]:
        """The positions between all ranks' batches for up to `count` steps, and whether those end the epoch."""
        world, multiple = self.world, self.multiple
        cuts = np.concatenate([[cursor.position], batches.ends(cursor.position, (count + 2 * multiple) * world)])
        if cuts[-1] < batches.size:
            return cuts[: count * world + 1], False
        cuts = (self._dropping_last if self.drop_last else self._sharing_last)(batches, cuts, cursor.step)
        return cuts[: count * world + 1], len(cuts) <= count * world + 1

    def _dropping_last(self, batches: Batching, cuts: Ints, taken: int) -> Ints:
        """Of an epoch's last cuts, after `taken` steps, those of the steps that can be filled."""
        full = len(cuts) - 1 - (len(cuts) > 1 and batches.is_short(*cuts[-2:]))
        steps = full // self.world
        steps = max(0, steps - (taken + steps) % self.multiple)
        return cuts[: steps * self.world + 1]

    def _sharing_last(self, batches: Batching, cuts: Ints, taken: int) -> Ints:
        """The same where the last samples are shared out, over one step or as many as `multiple` may need."""
        steps = -(-(len(cuts) - 1) // self.world)
        steps += -(taken + steps) % self.multiple
        whole = max(0, steps - (2 * self.multiple - 1)) * self.world
        return np.array([*cuts[:whole], *_share(cuts[whole:], steps * self.world - whole, batches.fixed_cuts)])

    def _deal(self, batches: Batching, cursor: Cursor, cuts: Ints, last: bool) -> tuple[Steps, Cursor]:
        reached = cuts[self.world :: self.world].tolist()
        cursors = [Cursor(cursor.epoch, position, step) for step, position in enumerate(reached, cursor.step + 1)]
        after = Cursor(cursor.epoch + 1) if last else cursors[-1]
        cursors = [*cursors[:-1], after][: len(reached)]
        starts, sizes = self._own_batches(cuts)
        filler = sizes == 0
        if not self.even:
            cursors, starts, sizes = list(itertools.compress(cursors, ~filler)), starts[~filler], sizes[~filler]
            filler = filler[~filler]
        sizes, firsts = np.maximum(sizes, 1), np.minimum(starts, batches.size - 1)  # filler repeats the last sample
        bounds, stride = np.concatenate([[0], np.cumsum(sizes)]), self.world if self.interleaved else 1
        positions = np.repeat(firsts - bounds[:-1] * stride, sizes) + np.arange(0, bounds[-1] * stride, stride)
        samples = batches.samples(positions) if cursors else positions
        return Steps(batches.epoch, samples, positions, bounds, starts.tolist(), cursors, filler.tolist()), after


def _share(cuts: Ints, pieces: int, keep_cuts: bool) -> Iterator[int]:
    """Cut the samples between the first and last cut into `pieces` runs, as evenly as any cuts to keep allow.

    Each cut depends only on what is left, so a run resumed among them makes the same ones.
    """
    position, end, ahead = int(cuts[0]), int(cuts[-1]), 1
    yield position
    for left in range(pieces, 0, -1):
        position += -(-(end - position) // left)
        if keep_cuts and ahead < len(cuts) and (position >= cuts[ahead] or len(cuts) - ahead == left):
            position, ahead = int(cuts[ahead]), ahead + 1
        yield position
