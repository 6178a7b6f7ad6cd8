"""Runs of consecutive numbers, laid end to end: the items of some parts, or the rows of some items."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..format.dtypes import Ints
from ..format.jit import compiled
from .ragged import Sizes, as_array, spread

_FEW = 256  # runs, which a plain search is as quick for
_RUNS_A_SIGN = 4


class Stretches(NamedTuple):
    """Ranges of positions, cut wherever a run ends. Each stretch lies `offset` into range `owner`, and in one `run`."""

    owner: Ints
    offset: Ints
    run: Ints
    start: Ints  # its first number
    length: Ints


class Runs:
    """Run i counts from `starts[i]`, at the positions `firsts[i]` to `firsts[i + 1]`. It may be empty."""

    def __init__(self, starts: Ints, counts: Ints) -> None:
        self.starts, self.firsts = starts, np.zeros(len(starts) + 1, np.int64)
        np.cumsum(counts, out=self.firsts[1:])
        self.size = int(self.firsts[-1])

    def numbers(self, positions: Any) -> Any:
        """The numbers at some positions, or at one."""
        if len(self.starts) != 1:
            return self.locate(positions)[1]
        return positions + first if (first := self.starts.item(0)) else positions

    def locate(self, positions: Any) -> tuple[Any, Any]:
        """The run that holds each position, and the number there."""
        if type(positions) is int:
            run = int(self.firsts.searchsorted(positions, "right")) - 1
            return run, positions + self.starts.item(run) - self.firsts.item(run)
        runs = self.holding(positions)
        return runs, positions + (self.starts[runs] - self.firsts[runs])

    def holding(self, positions: Ints) -> Ints:
        if len(self.starts) <= _FEW:
            return self.firsts.searchsorted(positions, "right") - 1
        runs = np.empty(len(positions), np.int64)
        _search(self.firsts, *self._signs, np.ascontiguousarray(positions), runs)
        return runs

    def cut(self, begins: Sizes, counts: Sizes) -> Stretches:
        """The stretches of ranges that are not empty."""
        begins = as_array(begins)
        ends = begins + spread(counts, len(begins))
        first_runs = self.holding(begins)
        table = np.empty((5, int((self.holding(ends - 1) - first_runs).sum()) + len(begins)), np.int64)
        return Stretches(*table[:, : _cut(self.starts, self.firsts, begins, ends, first_runs, table)])

    @functools.cached_property
    def _signs(self) -> tuple[Ints, int]:
        """The run at every 2**bits-th position. A search of a long table would miss the CPU's cache at each step."""
        bits = (self.size * _RUNS_A_SIGN // len(self.starts)).bit_length()
        return self.firsts.searchsorted(np.arange((self.size >> bits) + 2) << bits, "right") - 1, bits


@compiled
def _search(firsts: Ints, signs: Ints, bits: int, positions: Ints, runs: Ints) -> None:
    for i in range(len(positions)):
        runs[i] = signs[positions[i] >> bits]  # in a pass of its own, so that the CPU overlaps the reads
    for i in range(len(positions)):
        low = runs[i]
        count = signs[(positions[i] >> bits) + 1] - low + 1
        while count > 1:
            half = count // 2
            low += half * (firsts[low + half] <= positions[i])
            count -= half
        runs[i] = low


@compiled
def _cut(starts: Ints, firsts: Ints, begins: Ints, ends: Ints, first_runs: Ints, table: Ints) -> int:
    """Fill the table's rows as `Stretches` orders them, and return how many there are."""
    count = 0
    for owner in range(len(begins)):
        position, run = begins[owner], first_runs[owner]
        while position < ends[owner]:
            stop = min(ends[owner], firsts[run + 1])
            if stop > position:
                table[0, count], table[1, count], table[2, count] = owner, position - begins[owner], run
                table[3, count], table[4, count] = starts[run] + position - firsts[run], stop - position
                count += 1
            position, run = stop, run + 1
    return count
