"""What every random choice is hashed from."""

from typing import NamedTuple

import torch

from ...format.dtypes import Ints
from ..ragged import Sizes
from .shuffle import Hashes, derive

CROP, MIX, BLOCKS, WITHIN_BLOCKS, BATCHES = range(1, 6)  # what an epoch's keys are for, besides its order


class Epoch(NamedTuple):
    """What a sample's random choices are hashed from. Bare indices have no seed, and use torch's generator."""

    seed: int | None = None
    number: Sizes = 0

    def keys(self, *purpose: int | Ints) -> Hashes:
        seed = int(torch.randint(2**62, (), device="cpu")) if self.seed is None else self.seed
        return derive(0, seed, self.number, *purpose)
