"""Maps a .npy file, once its header and its size agree."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ...format import ShardsetError
from ..limits import check_shape
from .file_bytes import mapped

_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def load_npy(path: Path) -> NDArray[Any]:
    shape, fortran, dtype, start = _header(path)
    if dtype.kind not in "biufc":
        kind = "Python objects" if dtype.hasobject else f"type {dtype}"
        raise ShardsetError(f"it holds an array of {kind}, not of numbers, and was not read.", path)
    if not shape or min(shape) < 0:
        raise ShardsetError(f"its array has the shape {shape}, and so no rows.", path)
    data, row_size = mapped(path)[start:], math.prod(shape[1:]) * dtype.itemsize
    if len(data) != shape[0] * row_size:
        raise ShardsetError(
            f"its header says {shape[0]:,} rows, but the file holds {len(data) // max(row_size, 1):,} "
            f"({len(data):,} bytes). The dump was probably interrupted; write this file again.",
            path,
        )
    check_shape("its array", shape, dtype.itemsize, len(data))
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")


def _header(path: Path) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    with path.open("rb") as file:
        try:
            return *_HEADER_READERS[npy.read_magic(file)](file), file.tell()
        except Exception as error:  # The header is Python source, so its parser can raise almost anything.
            raise ShardsetError(f"it has no valid .npy header ({str(error)[:200]}).", path) from None
