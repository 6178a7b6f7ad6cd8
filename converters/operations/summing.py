"""The compiled loop under `stats`: adds up each column of an array, whatever its type and however few the columns.

The values are taken as wide rows, each of several real ones, so that a vector instruction serves many **lanes** at
once. A **tile** is some lanes of some of those rows, widened to float64. No function here is a `subroutine`,
since LLVM vectorises these loops only if it has optimised them on their own.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...format.dtypes import Array, DType, bits
from ...format.jit import compiled

LANES, DEPTH = 128, 8  # of a tile, which stays in the CPU's first cache
LEAST_WIDTH = 1024
# The totals of a tile's lanes lie in one array, and each kind starts here. Fixed distances let LLVM vectorise.
ORIGIN, FINITE, NUMBERS, DISTANCES, SQUARES, LOWEST, HIGHEST = range(0, 7 * LANES, LANES)


class ColumnSums(NamedTuple):
    """For each column: its first finite value, or 0; how many are `finite`, and how many are `numbers` and not NaN.

    The rest is of the finite values: the sums of their distances from the origin and of those squared, and extremes.
    """

    origin: Array
    finite: Array
    numbers: Array
    distances: Array
    squares: Array
    least: Array
    greatest: Array


def sum_columns(rows: Array) -> ColumnSums:
    columns, table = rows.shape[1], _every_value(rows.dtype)
    values = np.ravel(rows if table is None else rows.view(bits(rows.dtype)))
    values.flags.writeable = False  # or numba would compile once for maps and once for copies
    width = columns * -(-LEAST_WIDTH // columns)
    totals = np.zeros((-(-width // LANES), 7 * LANES))
    _add_up(values, table, columns, width, totals)
    by_lane = totals.reshape(-1, 7, LANES).swapaxes(0, 1).reshape(7, -1)[:, :width]
    origin, *sums, least, greatest = by_lane.reshape(7, -1, columns)
    finite, numbers, distances, squares = (each.sum(axis=0) for each in sums)
    return ColumnSums(origin[0], finite, numbers, distances, squares, least.min(axis=0), greatest.max(axis=0))


@functools.cache
def _every_value(dtype: DType) -> Array | None:
    """numba has no floats shorter than float32, so those are looked up by their bits."""
    if dtype.kind in "iub" or dtype.itemsize >= 4:
        return None
    return np.arange(256**dtype.itemsize, dtype=bits(dtype)).view(dtype).astype(np.float32)


@compiled
def _add_up(values: Array, table: Array | None, columns: int, width: int, totals: Array) -> None:
    for column in range(columns):
        origin = _first_finite(values, table, column, columns)
        for lane in range(column, width, columns):
            own, at = totals[lane // LANES], lane % LANES
            own[ORIGIN + at] = own[LOWEST + at] = own[HIGHEST + at] = origin
    tile = np.empty(DEPTH * LANES)
    for top in range(0, len(values), DEPTH * width):
        for block in range(len(totals)):
            for row in range(DEPTH):
                _widen(values, table, top + row * width + block * LANES, tile, row * LANES)
            _add_tile(tile, totals[block])


@compiled
def _value(values: Array, table: Array | None, place: int | np.uint64) -> np.float64:
    return np.float64(values[place] if table is None else table[values[place]])


@compiled
def _first_finite(values: Array, table: Array | None, column: int, columns: int) -> float:
    for place in range(column, len(values), columns):
        value = _value(values, table, place)
        if abs(value) < np.inf:
            return value
    return 0.0


@compiled
def _widen(values: Array, table: Array | None, start: int, tile: Array, to: int) -> None:
    """One row of a tile. Past the end of the values come NaNs, which add to no total."""
    count = max(0, min(LANES, len(values) - start))
    for lane in range(count):
        # numba checks a signed index for being negative, which stops vectorising.
        tile[np.uint64(to + lane)] = _value(values, table, np.uint64(start + lane))
    for lane in range(count, LANES):
        tile[to + lane] = np.nan


@compiled
def _add_tile(tile: Array, totals: Array) -> None:
    """A value that is not finite is taken as the origin, which changes neither a sum nor an extreme."""
    for lane in range(LANES):
        origin, lowest, highest = totals[ORIGIN + lane], totals[LOWEST + lane], totals[HIGHEST + lane]
        finite = numbers = distances = squares = 0.0
        for row in range(DEPTH):
            value = tile[row * LANES + lane]
            is_finite = abs(value) < np.inf
            finite += 1.0 if is_finite else 0.0
            numbers += 1.0 if value == value else 0.0
            value = value if is_finite else origin
            distances += value - origin
            squares += (value - origin) * (value - origin)
            lowest = lowest if lowest < value else value
            highest = highest if highest > value else value
        totals[FINITE + lane] += finite
        totals[NUMBERS + lane] += numbers
        totals[DISTANCES + lane] += distances
        totals[SQUARES + lane] += squares
        totals[LOWEST + lane], totals[HIGHEST + lane] = lowest, highest
