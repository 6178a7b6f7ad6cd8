"""What every random choice is hashed from."""

from typing import NamedTuple

import numpy as np
import torch

from ...format.dtypes import Ints
from ..ragged import Sizes
from .blend import Blend
from .shuffle import Hashes, derive

CROP, MIX, BLOCKS, WITHIN_BLOCKS, BATCHES, JITTER, AUGMENT = range(
    1, 8
)  # what an epoch's keys are for, besides its order


class Epoch(NamedTuple):
    """What a sample's random choices are hashed from. Bare indices have no seed, and use torch's generator."""

    seed: int | None = None
    number: Sizes = 0
    blend: Blend | None = None  # for a Mix, where the run has left its own

    def keys(self, *purpose: int | Ints) -> Hashes:
        seed = int(torch.randint(2**62, (), device="cpu")) if self.seed is None else self.seed
        return derive(0, seed, self.number, *purpose)

    def draws(self, purpose: int, samples: Ints) -> Hashes:
        """A hash for each draw. An order has each sample once, but bare indices may repeat one within a call."""
        return self.keys(purpose, np.arange(len(samples)) if self.seed is None else samples)
