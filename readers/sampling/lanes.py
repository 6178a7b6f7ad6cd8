"""The order for slow links: a fixed number of lanes, each of which reads whole blocks of neighbouring samples.

The blocks are shuffled and laid end to end, and each lane gets an equal stretch of that. Position p is in lane
p % lanes. Ranks take positions in turn, so a rank keeps to its own lanes whenever the world size divides their number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Ints
from .blend import Blend, Share, turn_of
from .epoch import BLOCKS, PHASES, WITHIN_BLOCKS, Epoch
from .shuffle import permute

LANES = 192  # which 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64 and 96 ranks divide
_BLOCK_BYTES = 2**19  # a rank that has all lanes holds a block of each in memory


def block_size_for(samples: int, size: int, lanes: int) -> int:
    """For samples of `size` bytes in all. A power of two seldom changes as data grows. Each lane gets a block."""
    fitting = min(1.5 * _BLOCK_BYTES * samples / max(1, size), samples / lanes)
    return 1 << max(1, int(fitting)).bit_length() - 1


class Visits(NamedTuple):
    """For each of some positions, the part of a block that its lane is reading: samples `first` to `stop`.

    The position is the lane's `turn` in it, and `last` is the position of the final turn.
    """

    first: Ints
    stop: Ints
    turn: Ints
    last: Ints


class Lanes:
    """One epoch's order of `size` samples."""

    def __init__(self, size: int, count: int, block_size: int, epoch: Epoch) -> None:
        self._size, self._count, self._block_size, self._epoch = size, count, block_size, epoch
        self._whole, self._short = divmod(size, block_size)  # blocks, and the samples that are left for a short one
        self._short_start = int(epoch.keys(BLOCKS, 1)[0]) % (self._whole + 1) * block_size

    def samples(self, positions: Ints) -> Ints:
        first, stop, turn, _ = self.visits(positions)
        keys, sizes = self._epoch.keys(WITHIN_BLOCKS, first), stop - first
        for size in np.unique(sizes).tolist():
            alike = sizes == size
            first[alike] += permute(turn[alike], size, keys[alike])
        return first

    def visits(self, positions: Ints) -> Visits:
        taken, lane = np.divmod(positions, self._count)
        lane_start, lane_stop = self._stretch_start(lane), self._stretch_start(lane + 1)
        place = lane_start + taken
        block_start, block_stop, first_sample = self._block_at(place)
        start, stop = np.maximum(block_start, lane_start), np.minimum(block_stop, lane_stop)
        first = first_sample + start - block_start
        return Visits(first, first + stop - start, place - start, positions + (stop - 1 - place) * self._count)

    def _stretch_start(self, lane: Ints) -> Ints:
        each, longer = divmod(self._size, self._count)
        return lane * each + np.minimum(lane, longer)

    def _block_at(self, places: Ints) -> tuple[Ints, Ints, Ints]:
        """Where the blocks at some places of the shuffled row start and stop in it, and their first samples."""
        is_after = places >= self._short_start + self._short
        is_short = (places >= self._short_start) & ~is_after
        slot = (places - self._short * is_after) // self._block_size
        start, block = slot * self._block_size + self._short * is_after, np.full(len(places), self._whole)
        block[~is_short] = permute(slot[~is_short], self._whole, self._epoch.keys(BLOCKS))
        return start, start + np.where(is_short, self._short, self._block_size), block * self._block_size


def deal_to_lanes(blend: Blend, positions: Ints, epoch: Epoch, lanes: int) -> Iterator[tuple[Share, Ints, Ints]]:
    """`Blend.deal`, such that a lane's cursors in each source are `lanes` apart, and so in one lane of that source.

    The epoch has the same cursors as under any order. They are laid end to end, and handed to the lanes in turn.
    In each lane the sources then take turns, from a phase of the lane's own, or a batch would have just one source.
    """
    places, (left, lane) = np.arange(len(positions)), np.divmod(positions, lanes)
    number, laid = int(epoch.number), 0
    for share, first, stop in zip(blend.shares, blend.cursors(number), blend.cursors(number + 1), strict=True):
        offset = (lane - laid) % lanes  # of the lane's first cursor
        own, total = (-((offset - count) // lanes) for count in (stop - first, blend.length - laid))
        phase = (epoch.keys(PHASES, share.salt, lane) % total.astype(np.uint64)).astype(np.int64)
        earlier, taken = turn_of(left, own, total, phase)
        if taken.any():
            yield share, places[taken], (first + offset + earlier * lanes)[taken]
        places, left, lane, laid = places[~taken], (left - earlier)[~taken], lane[~taken], laid + stop - first
