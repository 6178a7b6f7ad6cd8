"""Arithmetic on sizes that are one number for all, or one each.

Readers use it for their index arithmetic, so that the same lines serve a batch of samples and, as plain ints, just one.
"""

from typing import Any

import numpy as np

from ..format.dtypes import Ints

Sizes = Ints | int


def spread(sizes: Sizes, count: int) -> Ints:
    return sizes if isinstance(sizes, np.ndarray) else np.full(count, sizes)


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """For `counts[i]` entries of each i, end to end: every entry's i, and its number among those of that i."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def pick(sizes: Sizes, which: Any) -> Sizes:
    return sizes[which] if isinstance(sizes, np.ndarray) else sizes


def least(first: Any, second: Any) -> Any:
    return min(first, second) if type(first) is type(second) is int else np.minimum(first, second)


def most(first: Any, second: Any) -> Any:
    return max(first, second) if type(first) is type(second) is int else np.maximum(first, second)


def as_array(numbers: Sizes) -> Ints:
    return numbers if isinstance(numbers, np.ndarray) else np.array([numbers])
