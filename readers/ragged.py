"""Arithmetic on sizes that are one number for all, or one each."""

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
