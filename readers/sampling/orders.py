"""The orders of an epoch: each maps positions to samples."""

from collections.abc import Callable

import numpy as np
import torch

from ...format.dtypes import Ints
from .epoch import BLOCKS, WITHIN_BLOCKS, Epoch
from .shuffle import permute

ORDERS = ("shuffle", "sequential", "blocks", "randperm")
Order = Callable[[Ints], Ints]

_OPEN_BLOCKS = 64


class Orders:
    """The order of each epoch of `size` samples."""

    def __init__(self, name: str, size: int, seed: int, block_size: int) -> None:
        self.name, self.size, self.seed, self.block_size = name, size, seed, block_size
        self._generator_at: tuple[int, torch.Tensor] | None = None

    def of(self, epoch: int) -> Order:
        if self.name == "sequential":
            return lambda positions: positions
        if self.name == "blocks":
            return lambda positions: self._blocks(positions, Epoch(self.seed, epoch))
        if self.name == "randperm":
            return self._randperm(epoch).take
        keys = Epoch(self.seed, epoch).keys()
        return lambda positions: permute(positions, self.size, keys)

    def _blocks(self, positions: Ints, epoch: Epoch) -> Ints:
        """Shuffle blocks of neighbouring samples, then shuffle the samples within each few blocks."""
        reach, keys = self.block_size * _OPEN_BLOCKS, epoch.keys(BLOCKS)
        window, inner = np.divmod(positions, reach)
        for which, size in ((window < self.size // reach, reach), (window == self.size // reach, self.size % reach)):
            inner[which] = permute(inner[which], size, epoch.keys(WITHIN_BLOCKS, window[which]))
        block, inner = np.divmod(window * reach + inner, self.block_size)
        whole = block < self.size // self.block_size
        block[whole] = permute(block[whole], self.size // self.block_size, keys)
        # The short block always comes last, so a rotation changes which samples it holds.
        samples: Ints = (block * self.block_size + inner + int(keys[0]) % self.size) % self.size
        return samples

    def _randperm(self, epoch: int) -> Ints:
        """One generator serves all epochs, so reaching an epoch means drawing the ones before."""
        generator, first = torch.Generator().manual_seed(self.seed), 0
        if (saved := self._generator_at) is not None and saved[0] <= epoch:
            first = saved[0]
            generator.set_state(saved[1])
        for _ in range(first, epoch):
            torch.randperm(self.size, generator=generator, device="cpu")
        self._generator_at = epoch, generator.get_state()
        return torch.randperm(self.size, generator=generator, device="cpu").numpy()
