"""Plain `.npy` and `.safetensors` files, with no lengths beside them."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from ...format import ShardsetError
from ...format.dtypes import DTYPES, Array
from ..containers.file_bytes import mapped
from ..containers.npy import load_npy
from ..limits import check_fields, check_shape
from ..names import check_series, series
from ..source import Batch, Item, Piece, Source, stream_piece, stream_rows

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
    # The official package checks the file, but it copies every tensor, and its numpy side has no bf16.
    try:
        with safetensors.safe_open(path, "numpy"):
            data = mapped(path)
    except safetensors.SafetensorError as error:
        raise ShardsetError(f"it is damaged or cut short ({error}).") from None
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(bytes(data[8:start]))
    metadata = header.pop("__metadata__", None) or {}
    check_fields(len(header))
    return {name: _tensor(name, header[name], data[start:]) for name in sorted(header)}, metadata


def _tensor(name: str, entry: dict[str, Any], data: memoryview) -> Array:
    if entry["dtype"] not in DTYPES:
        raise ShardsetError(f"{name!r} has the type {entry['dtype']}, which can't be stored.")
    dtype, (start, stop) = DTYPES[entry["dtype"]], entry["data_offsets"]
    check_shape(repr(name), entry["shape"], dtype.itemsize, stop - start)
    return np.frombuffer(data[start:stop], dtype).reshape(entry["shape"])
