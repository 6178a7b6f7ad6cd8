"""What every random choice is hashed from."""

from typing import Any, NamedTuple

import numpy as np
import torch

from ...format.dtypes import Ints
from ..ragged import Sizes
from .blend import Blend
from .shuffle import Hashes, derive, hashed

# What an epoch's keys are for, besides its order.
CROP, MIX, BLOCKS, WITHIN_BLOCKS, BATCHES, JITTER, AUGMENT, QUOTAS, PHASES = range(1, 10)


class Laning(NamedTuple):
    """How a Mix is read under the order "lanes". Without a `block_size`, each source has its own."""

    lanes: int
    block_size: int | None


class Epoch(NamedTuple):
    """What a sample's random choices are hashed from. Bare indices have no seed, and use torch's generator."""

    seed: int | None = None
    number: Sizes = 0
    blend: Blend | None = None  # for a Mix, where the run has left its own
    draws: Ints | None = None  # what tells some samples apart, where the epoch has one several times
    items: int | None = None  # how many the dataset had, if it has grown since the epoch began
    laning: Laning | None = None

    def of(self, samples: slice) -> "Epoch":
        """The same, for some of the samples that this is for."""
        return self if self.draws is None else self._replace(draws=self.draws[samples])

    def keys(self, *purpose: int | Ints) -> Hashes:
        return derive(0, self._seed(), self.number, *purpose)

    def draw_below(self, limits: Any, purpose: int, samples: Sizes) -> Any:
        """A number below each limit. An order has each draw once, but bare indices may repeat one within a call."""
        if isinstance(samples, int):
            return hashed(0, self._seed(), int(self.number), purpose, samples) % limits
        draws = samples if self.draws is None else self.draws
        hashes = self.keys(purpose, np.arange(len(samples)) if self.seed is None else draws)
        return (hashes % limits.astype(np.uint64)).astype(np.int64)

    def _seed(self) -> int:
        return int(torch.randint(2**62, (), device="cpu")) if self.seed is None else self.seed
