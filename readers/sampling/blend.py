"""How a run draws from the sources of a Mix: which source each position belongs to, and how far that source is."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ...format.dtypes import Ints
from ..ragged import Sizes

_MOST_WEIGHT = 2**40  # of all shares together, which keeps `_scale` exact


class Era(NamedTuple):
    """The laps that a source made while its dataset had only so many `items`, each of `size` samples."""

    items: int
    size: int
    laps: int


class Share(NamedTuple):
    """One source in a blend. Its cursor counts all the samples that it has given, over all its laps."""

    source: int  # its number among the readers
    weight: int
    salt: int  # what its orders are hashed from. It stays the same when other sources come and go.
    shift: int = 0  # how far its cursor is from where these weights alone would have brought it
    inner: "Blend | None" = None  # for a source that is a Mix: a blend to read it by, shuffled, instead of its own
    eras: tuple[Era, ...] = ()  # its first laps, if its dataset has grown since

    def outgrown(self, cursor: int, items: int, size: int) -> "Share":
        """The same, reading a dataset of only so many items up to a cursor, and on to the end of that lap."""
        left = cursor - sum(era.size * era.laps for era in self.eras)
        return self._replace(eras=(*self.eras, Era(items, size, -(-left // size)))) if left > 0 else self

    def era_at(self, cursor: int) -> tuple[Era | None, int, int]:
        """The era that a cursor is in, or None for the present, with its first cursor and its first lap."""
        first = lap = 0
        for era in self.eras:
            if cursor < first + era.size * era.laps:
                return era, first, lap
            first, lap = first + era.size * era.laps, lap + era.laps
        return None, first, lap

    def by_era(self, places: Ints, cursors: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Some places and their cursors, cut where an era ends."""
        if not self.eras:
            yield places, cursors
            return
        eras = np.cumsum([era.size * era.laps for era in self.eras]).searchsorted(cursors, "right")
        yield from ((places[eras == era], cursors[eras == era]) for era in np.unique(eras))


@dataclass(frozen=True)
class Blend:
    """The epochs, of `length` positions each, make one endless sequence, so no remainder is lost between them.

    Each share in turn takes evenly spaced positions from those that the shares before it have left. How many of the
    first n it takes is rounded down, or to the `nearest`.
    """

    shares: tuple[Share, ...]
    length: int
    nearest: bool = False

    @classmethod
    def of(cls, weights: Sequence[float], length: int) -> "Blend":
        total = sum(map(Fraction, weights))
        fractions = [Fraction(weight) / total for weight in weights]
        unit = min(math.lcm(*(fraction.denominator for fraction in fractions)), _MOST_WEIGHT)
        shares = [Share(number, math.ceil(fraction * unit), number) for number, fraction in enumerate(fractions)]
        # Beyond two shares, each inherits the rounding errors of those before. This keeps their sum least.
        several = len(shares) > 2
        return cls(tuple(sorted(shares, key=lambda share: -share.weight) if several else shares), length, several)

    def cursors(self, epoch: int, position: int = 0) -> list[int]:
        """Each share's cursor, once all positions before this one are taken."""
        cursors, left = [], epoch * self.length + position
        for share, total, bias in self._turns:
            taken, _ = turn_of(left, share.weight, total, bias)
            cursors.append(share.shift + taken)
            left -= taken
        return cursors

    def shortest_lap(self, sizes: Sequence[int], epoch: int) -> int:
        """The positions in which the first of the sources, now of these sizes, is read through as an epoch begins."""
        total, laps = sum(share.weight for share in self.shares), []
        for share, cursor in zip(self.shares, self.cursors(epoch), strict=True):
            if share.weight:
                era = share.era_at(cursor)[0]
                laps.append((era.size if era else sizes[share.source]) * total // share.weight)
        return min(laps)

    def through(self, cursors: Sequence[int], epoch: int, position: int = 0) -> "Blend":
        """The blend of these weights that has these cursors at that position."""
        triples = zip(self.shares, cursors, self.cursors(epoch, position), strict=True)
        return replace(self, shares=tuple(s._replace(shift=s.shift + wanted - now) for s, wanted, now in triples))

    def deal(self, positions: Ints, epochs: Sizes) -> Iterator[tuple[Share, Ints, Ints]]:
        """For each share that has some of these positions: where they stand among them, and its cursor at each."""
        places, left = np.arange(len(positions)), epochs * self.length + positions
        for share, total, bias in self._turns:
            if not len(places):
                return
            earlier, taken = turn_of(left, share.weight, total, bias)
            if taken.any():
                yield share, places[taken], share.shift + earlier[taken]
            places, left = places[~taken], (left - earlier)[~taken]

    def at(self, position: int, epoch: int) -> tuple[Share, int]:
        """The share that has one position, and its cursor there."""
        left = epoch * self.length + position
        for share, total, bias in self._turns:
            earlier, taken = turn_of(left, share.weight, total, bias)
            if taken:
                break
            left -= earlier
        return share, share.shift + earlier

    @functools.cached_property
    def _turns(self) -> list[tuple[Share, int, int]]:
        """Each share, the weight that it and the later ones have, and what rounding adds before dividing by that."""
        totals = reversed(list(itertools.accumulate(share.weight for share in reversed(self.shares))))
        return [(s, max(total, 1), total // 2 * self.nearest) for s, total in zip(self.shares, totals, strict=True)]


def turn_of(left: Any, weight: Sizes, total: Sizes, bias: Sizes) -> tuple[Any, Any]:
    """Of the positions that are left to a share: how many it takes before this one, and whether it takes this."""
    earlier, remainder = divmod(left * weight + bias, total) if type(left) is int else _scale(left, weight, total, bias)
    return earlier, remainder + weight >= total


def _scale(values: Ints, numerator: Sizes, denominator: Sizes, bias: Sizes = 0) -> tuple[Ints, Ints]:
    """divmod(values * numerator + bias, denominator). The product may wrap, but a float quotient's error can't."""
    guess = (values * (numerator / denominator)).astype(np.int64)
    correction, remainder = np.divmod(values * numerator + bias - guess * denominator, denominator)
    return guess + correction, remainder
