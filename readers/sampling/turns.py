"""How sources with weights take turns along one endless sequence of positions.

A tree of forks deals the positions out. Each fork sends an evenly spaced share of those that reach it to its first
branch, and the rest to its second. How many of the first n go each way is a product, rounded, so any position's source,
and that source's earlier turns, follow without a walk along the sequence.

With fixed rounding the turns would repeat: at 1:1, a rank that takes every second position would see one source only.
So the point at which a fork rounds up wanders at random. That moves a turn by less than the gap to the next, and gives
every position the same chances.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Ints
from ..jit import compiled, subroutine
from .shuffle import hash_step

# A fork is a row of a table: its first branch's weight, that of both, and where they lead. ~n stands for source n.
_WEIGHT, _TOTAL, _FIRST, _SECOND = range(4)
_TURNS_A_LEG = 2  # of a fork's lighter branch, in which its rounding wanders from one random point to the next
_FIRST_POINT = np.uint64(2**60)  # it rests here for one leg, so that a Mix begins as 0.1.0's manual shows


class Turns:
    """The `weights` add up to about 2**40 at most. Sources that have none don't change the others' turns.

    `regular` turns are those of release 0.1.0: each source takes from what those before it have left, rounding down.
    """

    def __init__(self, weights: Sequence[int], regular: bool) -> None:
        self._sources, self._wanders = len(weights), not regular
        self._forks, self._root = _tree(weights, regular)

    def at(self, positions: Ints | list[int]) -> tuple[Ints, Ints]:
        """The source whose turn each position is, and how many it has had before."""
        sources, earlier = np.empty(len(positions), np.int64), np.array(positions, np.int64)
        _follow(self._forks, self._root, self._wanders, sources, earlier)
        return sources, earlier

    def before(self, position: int) -> list[int]:
        """Each source's turns before a position."""
        turns, waiting = [0] * self._sources, [(self._root, position)]
        while waiting:
            fork, count = waiting.pop()
            if fork < 0:
                turns[~fork] = count
            else:
                weight, total, first, second = self._forks[fork].tolist()
                taken = _to_first(count, weight, total, fork, self._wanders)
                waiting += (first, taken), (second, count - taken)
        return turns


class _Branch(NamedTuple):
    priority: int
    first_source: int
    weight: int
    target: int


def _tree(weights: Sequence[int], regular: bool) -> tuple[Ints, int]:
    """The forks, and where to begin. Regular turns join the last two branches again and again, and others the lightest.

    That keeps the tree shallow, so that a source inherits few rounding errors.
    """

    def branch(first_source: int, weight: int, target: int) -> _Branch:
        return _Branch(-first_source if regular else weight, first_source, weight, target)

    loose = sorted(branch(source, weight, ~source) for source, weight in enumerate(weights) if weight)
    forks: list[tuple[int, int, int, int]] = []
    while len(loose) > 1:
        first, second = sorted((heapq.heappop(loose), heapq.heappop(loose)), key=lambda each: each.first_source)
        heapq.heappush(loose, branch(first.first_source, first.weight + second.weight, len(forks)))
        forks.append((first.weight, first.weight + second.weight, first.target, second.target))
    return np.array(forks, np.int64).reshape(-1, 4), loose[0].target


@compiled
def _follow(forks: Ints, root: int, wanders: bool, sources: Ints, positions: Ints) -> None:
    """Each position becomes its number among those that reach the same branch, down to its source."""
    reached = np.zeros((len(forks), 2), np.int64)  # each fork's latest count and result, which a neighbour needs again
    for i in range(len(positions)):
        fork, position = root, positions[i]
        while fork >= 0:
            weight, total = forks[fork, _WEIGHT], forks[fork, _TOTAL]
            is_known = reached[fork, 0] == position
            earlier = reached[fork, 1] if is_known else _to_first(position, weight, total, fork, wanders)
            reached[fork, 0], reached[fork, 1] = position + 1, _to_first(position + 1, weight, total, fork, wanders)
            is_first = reached[fork, 1] > earlier
            fork, position = forks[fork, _FIRST if is_first else _SECOND], earlier if is_first else position - earlier
        sources[i], positions[i] = ~fork, position


@compiled
def _to_first(count: int, weight: int, total: int, fork: int, wanders: bool) -> int:
    """How many of the first `count` positions that reach a fork take its first branch."""
    rounding = _rounding(fork, count * (min(weight, total - weight) / total / _TURNS_A_LEG)) if wanders else 0.0
    # (count * weight + rounding * total) // total. The product may wrap, but what a float quotient leaves of it can't.
    guess = int(count * (weight / total))
    rest = np.int64(np.uint64(count) * np.uint64(weight) - np.uint64(guess) * np.uint64(total)) + int(rounding * total)
    return int(guess + (rest >= total) + (rest >= 2 * total) - (rest < 0))


@subroutine
def _rounding(fork: int, legs: float) -> float:
    """From 0 to 1. It walks a circle of 2**64 points, on which it is anywhere as likely, and is its distance from 0."""
    leg = int(legs)
    start, end = _point(fork, leg), _point(fork, leg + 1)
    walked = np.int64(np.int64(end - start) * (legs - leg))
    return float(abs(float(np.int64(start + np.uint64(walked)))) / 2.0**63)


@subroutine
def _point(fork: int, leg: int) -> np.uint64:
    return np.uint64(hash_step(np.uint64(fork), np.uint64(leg))) if leg > 1 else _FIRST_POINT
