"""The indices of one batch, as a Sampler yields them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...format.dtypes import Array, Ints
from .epoch import Epoch


class Indices:
    """Array-like. It carries `drawn_in` to the reader, in whichever process that is, to place crops and deal a Mix.

    `filler` marks a repeated sample that only keeps this rank in step with the others.
    """

    def __init__(self, values: Ints, drawn_in: Epoch, filler: bool) -> None:
        self._values, self.drawn_in, self.filler = values, drawn_in, filler

    @property
    def epoch(self) -> int:
        return int(self.drawn_in.number)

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
            return Indices(self._values[index], self.drawn_in.of(index), self.filler)
        return int(self._values[index])

    def tolist(self) -> list[int]:
        values: list[int] = self._values.tolist()
        return values
