"""The orders of an epoch: each maps positions to samples."""

from collections.abc import Callable

import numpy as np
import torch

from ...format.dtypes import Ints
from .epoch import BLOCKS, WITHIN_BLOCKS, Epoch
from .lanes import Lanes
from .shuffle import permute

ORDERS = ("shuffle", "sequential", "blocks", "randperm", "lanes")
BY_SOURCE = 0  # as the block size of a Mix under "lanes": each source has its own
Order = Callable[[Ints], Ints]

_OPEN_BLOCKS = 64


class Orders:
    """The order of each epoch."""

    def __init__(self, seed: int, block_size: int, lanes: int) -> None:
        self.seed, self.block_size, self.lane_count = seed, block_size, lanes
        self._generator_at: tuple[int, int, torch.Tensor] | None = None  # for a size, at an epoch

    def of(self, name: str, size: int, epoch: int) -> Order:
        if name == "sequential":
            return lambda positions: positions
        if name == "blocks":
            return lambda positions: self._blocks(positions, size, Epoch(self.seed, epoch))
        if name == "lanes":
            return self.lanes(size, epoch).samples
        if name == "randperm":
            return self._randperm(size, epoch).take
        keys = Epoch(self.seed, epoch).keys()
        return lambda positions: permute(positions, size, keys)

    def lanes(self, size: int, epoch: int) -> Lanes:
        return Lanes(size, self.lane_count, self.block_size, Epoch(self.seed, epoch))

    def with_blocks(self, block_size: int) -> "Orders":
        return Orders(self.seed, block_size, self.lane_count)

    def describe(self, name: str) -> str:
        """With whatever else decides that order."""
        blocks = "each source's own blocks" if self.block_size == BY_SOURCE else f"blocks of {self.block_size}"
        return {"blocks": blocks, "lanes": f"{self.lane_count} lanes, in {blocks}"}.get(name, name)

    def _blocks(self, positions: Ints, size: int, epoch: Epoch) -> Ints:
        """Shuffle blocks of neighbouring samples, then shuffle the samples within each few blocks."""
        reach, keys = self.block_size * _OPEN_BLOCKS, epoch.keys(BLOCKS)
        window, inner = np.divmod(positions, reach)
        for which, count in ((window < size // reach, reach), (window == size // reach, size % reach)):
            inner[which] = permute(inner[which], count, epoch.keys(WITHIN_BLOCKS, window[which]))
        block, inner = np.divmod(window * reach + inner, self.block_size)
        whole = block < size // self.block_size
        block[whole] = permute(block[whole], size // self.block_size, keys)
        # The short block always comes last, so a rotation changes which samples it holds.
        samples: Ints = (block * self.block_size + inner + int(keys[0]) % size) % size
        return samples

    def _randperm(self, size: int, epoch: int) -> Ints:
        """One generator serves all epochs, so reaching an epoch means drawing the ones before."""
        generator, first = torch.Generator().manual_seed(self.seed), 0
        if (saved := self._generator_at) is not None and saved[0] == size and saved[1] <= epoch:
            first = saved[1]
            generator.set_state(saved[2])
        for _ in range(first, epoch):
            torch.randperm(size, generator=generator, device="cpu")
        self._generator_at = size, epoch, generator.get_state()
        return torch.randperm(size, generator=generator, device="cpu").numpy()
