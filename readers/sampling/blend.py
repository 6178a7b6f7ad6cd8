"""How a run draws from the sources of a Mix: which source each position belongs to, and how far that source is."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Ints
from ..ragged import Sizes
from .turns import Turns

_MOST_WEIGHT = 2**40  # of all shares together, which keeps their turns exact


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

    The shares take `Turns` along it, which are `regular` only in what a state of release 0.1.0 has begun.
    """

    shares: tuple[Share, ...]
    length: int
    regular: bool = False

    @classmethod
    def of(cls, weights: Sequence[float], length: int) -> "Blend":
        total = sum(map(Fraction, weights))
        fractions = [Fraction(weight) / total for weight in weights]
        unit = min(math.lcm(*(fraction.denominator for fraction in fractions)), _MOST_WEIGHT)
        return cls(tuple(Share(n, math.ceil(fraction * unit), n) for n, fraction in enumerate(fractions)), length)

    def cursors(self, epoch: int, position: int = 0) -> list[int]:
        """Each share's cursor, once all positions before this one are taken."""
        turns = self._turns.before(epoch * self.length + position)
        return [share.shift + taken for share, taken in zip(self.shares, turns, strict=True)]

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
        numbers, earlier = self._turns.at(epochs * self.length + positions)
        by_share = numbers.astype(np.min_scalar_type(len(self.shares))).argsort(kind="stable")  # a radix sort
        counts = np.bincount(numbers)
        ends = np.cumsum(counts)
        for number in np.flatnonzero(counts).tolist():
            share, places = self.shares[number], by_share[ends[number] - counts[number] : ends[number]]
            yield share, places, share.shift + earlier[places]

    def at(self, position: int, epoch: int) -> tuple[Share, int]:
        """The share that has one position, and its cursor there."""
        number, earlier = self._turns.at([epoch * self.length + position])
        share = self.shares[number.item()]
        return share, share.shift + earlier.item()

    @functools.cached_property
    def _turns(self) -> Turns:
        return Turns([share.weight for share in self.shares], self.regular)
