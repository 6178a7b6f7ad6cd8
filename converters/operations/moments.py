"""The count, mean, spread and extremes of each column of numbers, in float64, a block at a time.

A block is summed as its distances from a value of its own, and blocks are joined by their means and spreads. So a
large mean costs no precision, as it would in a plain sum of squares.
"""

import functools

import numpy as np

from ...format.dtypes import Array, DType, bits

# Moments are an array [7, columns], with these rows. The spread is the sum of squared distances from the mean.
COUNT, MEAN, SPREAD, LEAST, GREATEST, NANS, INFINITIES = range(7)
BLOCK = 1 << 18  # elements that stay in the CPU's cache as float64
LANES = 1 << 10  # numpy is slow on rows that are much shorter
SAMPLE_ROWS = 16
NEAR_ZERO = 16  # times the range of some values


def no_moments(columns: int) -> Array:
    moments = np.zeros((7, columns))
    moments[LEAST], moments[GREATEST] = np.inf, -np.inf
    return moments


def joined(*parts: Array) -> Array:
    return _pooled(np.stack(parts, axis=1))


def moments_of(rows: Array) -> Array:
    """Of an array [rows, columns], which is not empty."""
    count, columns = rows.shape
    fold = min(count, LANES // columns) if rows.flags.c_contiguous else 1
    if fold < 2:
        return np.hstack([_of_lanes(rows[:, first : first + BLOCK]) for first in range(0, columns, BLOCK)])
    # Several short rows are taken as one long one.
    whole = count - count % fold
    moments = _pooled(_of_lanes(rows[:whole].reshape(-1, fold * columns)).reshape(7, fold, columns))
    return moments if whole == count else joined(moments, _of_lanes(rows[whole:]))


@np.errstate(all="ignore")
def _pooled(parts: Array) -> Array:
    """Joins moments [7, parts, columns]."""
    counts, means = parts[COUNT], parts[MEAN]
    moments: Array = parts.sum(axis=1)
    anchor = np.take_along_axis(means, counts.argmax(axis=0)[None], axis=0)[0]
    distances = np.where(counts > 0, means - anchor, 0)
    shift = (counts * distances).sum(axis=0) / np.maximum(moments[COUNT], 1)
    moments[MEAN] = anchor + shift
    moments[SPREAD] += (counts * (distances - shift) ** 2).sum(axis=0)
    moments[LEAST], moments[GREATEST] = parts[LEAST].min(axis=0), parts[GREATEST].max(axis=0)
    return moments


@np.errstate(all="ignore")
def _of_lanes(rows: Array) -> Array:
    moments, step = no_moments(rows.shape[1]), BLOCK // rows.shape[1]
    origin = _origin(rows)
    for start in range(0, len(rows), step):
        _add_block(moments, _widened(rows[start : start + step]), origin)
    # Until here, the rows of the mean and the spread hold the sums of the distances and of their squares.
    moments[COUNT] = len(rows) - moments[NANS] - moments[INFINITIES]
    shift = moments[MEAN] / np.maximum(moments[COUNT], 1)
    moments[SPREAD] = np.maximum(moments[SPREAD] - shift * moments[MEAN], 0)
    moments[MEAN] = origin + shift
    return moments


def _origin(rows: Array) -> Array:
    """Each column's first finite value; or 0, which need not be subtracted, if that is about as near to its values."""
    sample = rows[:SAMPLE_ROWS].astype(np.float64)
    first: Array = sample[0]
    if not np.isfinite(sample).all():
        first = rows[np.isfinite(_widened(rows)).argmax(axis=0), np.arange(len(first))].astype(np.float64)
        return np.where(np.isfinite(first), first, 0)
    return np.where(np.abs(first) <= NEAR_ZERO * np.ptp(sample, axis=0), 0, first)


def _add_block(moments: Array, block: Array, origin: Array) -> None:
    least, greatest, distances = block.min(axis=0), block.max(axis=0), block.astype(np.float64)
    if origin.any():
        distances -= origin
    if not (np.isfinite(least.min()) and np.isfinite(greatest.max())):
        finite = np.isfinite(block)
        moments[NANS] += np.isnan(block).sum(axis=0)
        moments[INFINITIES] += np.isinf(block).sum(axis=0)
        least, greatest = np.where(finite, block, np.inf).min(axis=0), np.where(finite, block, -np.inf).max(axis=0)
        distances[~finite] = 0
    moments[MEAN] += distances.sum(axis=0)
    moments[SPREAD] += np.einsum("ij,ij->j", distances, distances)
    np.minimum(moments[LEAST], least, out=moments[LEAST])
    np.maximum(moments[GREATEST], greatest, out=moments[GREATEST])


def _widened(block: Array) -> Array:
    """Short floats as float32, since numpy computes with them one number at a time."""
    if block.dtype.kind in "iub" or block.itemsize >= 4:
        return block
    if block.dtype.name == "bfloat16":
        return block.astype(np.float32)
    return _every_value(block.dtype).take(block.view(bits(block.dtype)), mode="wrap")


@functools.cache
def _every_value(dtype: DType) -> Array:
    """Looking a value up is twice as fast as casting it."""
    return np.arange(256**dtype.itemsize, dtype=bits(dtype)).view(dtype).astype(np.float32)
