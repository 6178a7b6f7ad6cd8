"""The indices of one batch, as a Sampler yields them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...format.dtypes import Array, Ints


class Indices:
    """Array-like. It carries the seed and epoch to the reader, in whichever process that is, to place the crops.

    `filler` marks a repeated sample that only keeps this rank in step with the others.
    """

    def __init__(
        self, values: Ints, seed: int, epoch: int, filler: bool, on_send: Callable[[], None] | None = None
    ) -> None:
        self._values, self.seed, self.epoch, self.filler, self._on_send = values, seed, epoch, filler, on_send

    def __reduce__(self) -> tuple[type["Indices"], tuple[Ints, int, int, bool]]:
        if self._on_send is not None:  # being pickled is how indices reach a DataLoader's workers
            self._on_send()
        return Indices, (self._values, self.seed, self.epoch, self.filler)

    def __repr__(self) -> str:
        return f"Indices({np.array2string(self._values, separator=', ', threshold=16)}, epoch={self.epoch})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values, dtype)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[int]:
        return iter(self.tolist())

    def __getitem__(self, index: int | slice) -> "int | Indices":
        if isinstance(index, slice):
            return Indices(self._values[index], self.seed, self.epoch, self.filler, self._on_send)
        return int(self._values[index])

    def tolist(self) -> list[int]:
        values: list[int] = self._values.tolist()
        return values
