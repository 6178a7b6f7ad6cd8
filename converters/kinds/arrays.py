"""Plain `.npy` and `.safetensors` files, with no lengths beside them."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...format.dtypes import Array
from ..batch import Batch, Item
from ..containers.npy import load_npy
from ..containers.safetensors import load_safetensors
from ..names import check_series, series
from ..source import Piece, Source, stream_piece, stream_rows

FIELD = "values"


class Arrays(Source):
    """An item for each entry of the first axis. A file of nothing but 1-D arrays is one item, like a token stream."""

    kind = "arrays"
    suffixes = (".npy", ".safetensors")
    only_copies = True

    def dataset(self, path: Path) -> Path:
        return series(path)

    def review(self, paths: Sequence[Path]) -> list[str]:
        return check_series(paths)

    def is_one_item(self, arrays: dict[str, Array]) -> bool:
        return all(array.ndim <= 1 for array in arrays.values())

    def inspect(self, path: Path) -> Piece:
        arrays, metadata = _load(path)
        if self.is_one_item(arrays):
            return dataclasses.replace(stream_piece(path, arrays), metadata=metadata)
        counts = {len(array) if array.ndim else None for array in arrays.values()}
        return Piece(path, counts.pop() if len(counts) == 1 else None, metadata, fields=list(arrays))

    def read(self, piece: Piece) -> Iterator[Item | Batch]:
        arrays, _ = _load(piece.path)
        if piece.stream:
            yield stream_rows(piece, arrays)
        else:
            yield Batch({name: np.atleast_1d(array)[piece.start : piece.stop] for name, array in arrays.items()})


class ArrayFiles(Arrays):
    """An item for each file, as when every utterance has its own. It is never detected, only named."""

    kind = "array-files"

    def dataset(self, path: Path) -> Path:
        return Path()

    def is_one_item(self, arrays: dict[str, Array]) -> bool:
        return True


def _load(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    if path.suffix != ".safetensors":
        return {FIELD: load_npy(path)}, {}
    return load_safetensors(path)
