"""An epoch as one list of batches, before it is dealt to ranks. A batch is a run of positions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Array, Ints
from ..jit import compiled
from ..ragged import expand
from .epoch import BATCHES, JITTER, Epoch
from .orders import Order
from .shuffle import Hashes, permute

# For each of some samples: its part, the most samples that a batch with it may have, and its share of the budget.
Measure = Callable[[Ints, Epoch], tuple[Ints, Ints, Array]]

_BLOCK_BITS, _FILL_BITS, _PART_BITS = 18, 25, 20
_LEAST_BLOCK = 256  # sorting fewer samples would save little padding
_TRADES = 3  # that each sample is offered


class EqualBatches:
    """Batches of one size, counted from wherever the epoch stands, so the size may change on resume."""

    fixed_cuts = False

    def __init__(self, size: int, batch_size: int, order: Order, epoch: Epoch) -> None:
        self.size, self._batch_size, self.samples, self.epoch = size, batch_size, order, epoch

    def ends(self, position: int, count: int) -> Ints:
        """Where the next `count` batches end, or as many as there are."""
        count = min(count, -(-(self.size - position) // self._batch_size))
        return np.minimum(position + self._batch_size * np.arange(1, count + 1), self.size)

    def count(self) -> int:
        return -(-self.size // self._batch_size)

    def start_of(self, batch: int) -> int:
        return batch * self._batch_size

    def is_short(self, start: int, stop: int) -> bool:
        return stop - start < self._batch_size


class SortedBatches:
    """Batches by budget or by part. Each block of the order is sorted, cut, and its batches shuffled, when reached.

    `jitter` is how far, as a share of its length, a sample may then move, so that batches differ between epochs.
    `unlike` is how many positions in a row hold no sample twice. A longer block would sort copies together.
    """

    fixed_cuts = True

    def __init__(
        self, size: int, measure: Measure, order: Order, epoch: Epoch, shuffled: bool, jitter: float, unlike: int
    ) -> None:
        self.size, self._measure, self._order, self.epoch, self._shuffled = size, measure, order, epoch, shuffled
        self._jitter = jitter
        self._blocks = -(-size // min(max(unlike, _LEAST_BLOCK), 2**_BLOCK_BITS))
        self._block_size = -(-size // max(1, self._blocks)) or 1
        self._planned: dict[int, tuple[Ints, Ints]] = {}
        self._counts: list[int] = []

    def ends(self, position: int, count: int) -> Ints:
        block, found = position // self._block_size, [np.zeros(0, np.int64)]
        self._planned = {number: plan for number, plan in self._planned.items() if number >= block}
        while block < self._blocks and count:
            ends = self._block(block)[1]
            found.append(ends[ends.searchsorted(position, "right") :][:count])
            block, count = block + 1, count - len(found[-1])
        return np.concatenate(found)

    def samples(self, positions: Ints) -> Ints:
        blocks, inner = np.divmod(positions, self._block_size)
        for block in range(blocks.min(), blocks.max() + 1):
            inner[blocks == block] = self._block(block)[0][inner[blocks == block]]
        return inner

    def count(self) -> int:
        self._counts = self._counts or [len(self._cut(block).ends) for block in range(self._blocks)]
        return sum(self._counts)

    def start_of(self, batch: int) -> int:
        if not batch:
            return 0
        totals = np.cumsum([0, *self._counts])
        block = int(totals.searchsorted(batch)) - 1
        return int(self._block(block)[1][batch - 1 - totals[block]])

    def is_short(self, start: int, stop: int) -> bool:
        return False

    def _block(self, block: int) -> tuple[Ints, Ints]:
        """A block's samples in their final order, and the positions at which its batches end."""
        if block not in self._planned:
            cut = self._cut(block)
            samples, ends = self._traded(cut, block) if self._jitter else cut.samples, cut.ends
            if self._shuffled:
                samples, ends = _shuffled_batches(samples, ends, self.epoch.keys(BATCHES, block))
            self._planned[block] = samples, block * self._block_size + ends
        return self._planned[block]

    def _cut(self, block: int) -> "_Cut":
        first = block * self._block_size
        samples = self._order(np.arange(first, min(self.size, first + self._block_size)))
        parts, most, fill = self._measure(samples, self.epoch)
        by_size = _by_part_and_falling_size(parts, fill)
        parts, most, ends = parts[by_size], most[by_size], np.empty(len(samples), np.int64)
        return _Cut(samples[by_size], ends[: _find_ends(most, parts, ends)].copy(), parts, most, fill[by_size])

    def _traded(self, cut: "_Cut", block: int) -> Ints:
        held = np.arange(len(cut.samples))
        _trade(held, cut.ends, cut.parts, cut.most, cut.fill, self._jitter, self.epoch.keys(JITTER, block, held))
        return cut.samples[held]


class _Cut(NamedTuple):
    """A block's samples by part and falling size, where its batches end, and each sample's `Measure`."""

    samples: Ints
    ends: Ints
    parts: Ints
    most: Ints
    fill: Array


def _by_part_and_falling_size(parts: Ints, fill: Array) -> Ints:
    """A stable order. One integer holds the part, the size and the place, so that a plain sort does it."""
    emptiness = ((1 - fill) * (2**_FILL_BITS - 1)).astype(np.int64)
    keys = ((parts % 2**_PART_BITS) << _FILL_BITS) + emptiness
    keys = (keys << _BLOCK_BITS) | np.arange(len(parts))
    places: Ints = np.sort(keys) & (2**_BLOCK_BITS - 1)
    return places


def _shuffled_batches(samples: Ints, ends: Ints, keys: Hashes) -> tuple[Ints, Ints]:
    order = permute(np.arange(len(ends)), len(ends), keys)
    sizes = np.diff(ends, prepend=0)[order]
    starts, (batch, slot) = ends[order] - sizes, expand(sizes)
    return samples[starts[batch] + slot], np.cumsum(sizes)


@compiled
def _find_ends(most: Ints, parts: Ints, ends: Ints) -> int:
    """Cut wherever the part changes, or one more sample would make a batch larger than any of them allows."""
    count, start, allowed = 0, 0, most[0]
    for i in range(1, len(most)):
        allowed = min(allowed, most[i])
        if i - start >= allowed or parts[i] != parts[start]:
            ends[count], count, start, allowed = i, count + 1, i, most[i]
    ends[count] = len(most)
    return count + 1


@compiled
def _trade(held: Ints, ends: Ints, parts: Ints, most: Ints, fill: Array, jitter: float, noise: Hashes) -> None:
    """Let sorted samples of about one size trade places, wherever both fit. Every batch keeps its number of samples.

    `held` says which of them each place holds. A place's `noise` has 20 bits for each trade that it is offered.
    """
    batch_size, start = np.empty(len(most), np.int64), 0
    for end in ends:
        batch_size[start:end], start = end - start, end
    reach = 0  # the last place whose sample is not too short to trade with the one that was sorted here
    for here in range(len(most)):
        reach = max(reach, here)
        while (
            reach + 1 < len(most) and parts[reach + 1] == parts[here] and fill[reach + 1] >= fill[here] * (1 - jitter)
        ):
            reach += 1
        for trade in range(_TRADES):
            roll = np.int64((noise[here] >> np.uint64(20 * trade)) & np.uint64(2**20 - 1))
            there = here + roll % (reach - here + 1)
            ours, theirs = held[here], held[there]
            fits = most[ours] >= batch_size[there] and most[theirs] >= batch_size[here]
            if fits and fill[there] >= fill[ours] * (1 - jitter):
                held[here], held[there] = theirs, ours
                break
