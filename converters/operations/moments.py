"""The count, mean, spread and extremes of each column of numbers, in float64.

A run of rows is summed as its distances from a value of its own, and runs are joined by their means and spreads. So a
large mean costs no precision, as it would in a plain sum of squares.
"""

import numpy as np

from ...format.dtypes import Array

# Moments are an array [7, columns], with these rows. The spread is the sum of squared distances from the mean.
COUNT, MEAN, SPREAD, LEAST, GREATEST, NANS, INFINITIES = range(7)


def no_moments(columns: int) -> Array:
    moments = np.zeros((7, columns))
    moments[LEAST], moments[GREATEST] = np.inf, -np.inf
    return moments


@np.errstate(all="ignore")
def joined(first: Array, second: Array) -> Array:
    moments: Array = first + second
    share = second[COUNT] / np.maximum(moments[COUNT], 1)
    distance = second[MEAN] - first[MEAN]
    moments[MEAN] = first[MEAN] + share * distance
    moments[SPREAD] += first[COUNT] * share * distance * distance
    moments[LEAST] = np.minimum(first[LEAST], second[LEAST])
    moments[GREATEST] = np.maximum(first[GREATEST], second[GREATEST])
    return moments


@np.errstate(all="ignore")
def moments_of(rows: Array) -> Array:
    """Of an array [rows, columns], which is not empty."""
    from .summing import sum_columns  # numba takes a quarter of a second to import

    sums = sum_columns(rows)
    shift = sums.distances / np.maximum(sums.finite, 1)
    spread = np.maximum(sums.squares - shift * sums.distances, 0)
    least, greatest = np.where(sums.finite, sums.least, np.inf), np.where(sums.finite, sums.greatest, -np.inf)
    nans, infinities = len(rows) - sums.numbers, sums.numbers - sums.finite
    return np.stack([sums.finite, sums.origin + shift, spread, least, greatest, nans, infinities])
