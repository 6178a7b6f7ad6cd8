"""How often each epoch draws each sample, where samples have weights.

An epoch's draws are numbered, and the order shuffles those numbers. Every epoch gives a sample the whole draws of its
quota. The fractions that are left make a few more draws in each epoch, and these are dealt as one endless sequence, so
that what rounding takes from a sample in one epoch, a later one gives back.
"""

import numpy as np

from ...format.dtypes import Array, Ints
from ...format.jit import compiled, subroutine
from ..runs import Runs
from .epoch import QUOTAS, Epoch
from .shuffle import hash_step, hashed


class Quotas:
    """`quotas` add up to an epoch's `size`. Each of the `groups` is kept together, so that its total holds too."""

    def __init__(self, quotas: Array, groups: Ints | None, size: int, seed: int) -> None:
        whole, fractions = np.divmod(quotas, 1)
        self._regulars = np.flatnonzero(whole)
        self._regular_counts = whole[self._regulars].astype(np.int64)
        self._spare, self._key = size - int(self._regular_counts.sum()), hashed(0, seed, QUOTAS)
        # Sorted, neighbours are alike, so halving their weight never leaves one side much the heavier.
        by_fraction = np.lexsort((fractions,) if groups is None else (groups, fractions))
        self._candidates = by_fraction[len(fractions) - np.count_nonzero(fractions) :]
        self._edges = np.concatenate([[0], np.cumsum(fractions[self._candidates])])
        self.shortest_lap = size // max(1, int(np.ceil(quotas.max(initial=0))))
        self._latest: tuple[int, Ints, Runs] | None = None

    def samples(self, draws: Ints, epoch: Epoch) -> tuple[Ints, Epoch]:
        """The samples of some of an epoch's draws, and the epoch to read them with."""
        latest = self._latest  # loops in other threads may replace it
        if latest is None or latest[0] != epoch.number:
            self._latest = latest = int(epoch.number), *self._table(int(epoch.number))
        _, samples, runs = latest
        return samples[runs.holding(draws)], epoch._replace(draws=draws)

    def _table(self, epoch: int) -> tuple[Ints, Runs]:
        """The samples that an epoch draws, rising, and the run of draws that each has."""
        places = np.empty(self._spare, np.int64)
        _deal(self._edges, np.uint64(self._key), epoch * self._spare, places)
        samples = np.concatenate([self._regulars, np.sort(self._candidates[places])])
        counts = np.concatenate([self._regular_counts, np.ones(self._spare, np.int64)])
        rising = samples.argsort(kind="stable")
        return samples[rising], Runs(samples, counts[rising])


@compiled
def _deal(edges: Array, key: np.uint64, before: int, places: Ints) -> None:
    """The candidates of the draws that follow the first `before`. Candidate i has the weight between edges i and i + 1.

    Each range of candidates passes its draws on to its two halves by weight, rounding up or down. A half inherits only
    about half of the errors above it, so together they stay below two draws.
    """
    ranges, dealt = [(0, len(edges) - 1, before, before + len(places))], 0
    while ranges:
        low, high, first, stop = ranges.pop()
        if high - low == 1:
            places[dealt : dealt + stop - first] = low
            dealt += stop - first
        elif stop > first:
            middle = _halfway(edges, low, high)
            share = (edges[middle] - edges[low]) / max(edges[high] - edges[low], 1e-300)
            rounding = 0.25 + hash_step(key, np.uint64(middle)) / 2.0**65
            left_first = int(first * share + rounding)
            left_stop = min(max(int(stop * share + rounding), left_first), left_first + stop - first)
            ranges.append((middle, high, first - left_first, stop - left_stop))
            ranges.append((low, middle, left_first, left_stop))


@subroutine
def _halfway(edges: Array, low: int, high: int) -> int:
    """The edge between these two that is nearest to their mean."""
    mean, below, above = (edges[low] + edges[high]) / 2, low, high
    while above - below > 1:
        middle = (below + above) // 2
        below, above = (middle, above) if edges[middle] <= mean else (below, middle)
    nearest = below if mean - edges[below] <= edges[above] - mean else above
    return min(max(nearest, low + 1), high - 1)
