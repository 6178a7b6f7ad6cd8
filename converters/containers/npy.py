"""Maps `.npy` files, alone or in an `.npz`, once their headers and their sizes agree."""

import ast
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ...format import ShardsetError
from ...format.dtypes import Array, DType
from ...format.errors import located
from ..limits import check_fields, check_shape
from .file_bytes import BLOCK_BYTES, mapped
from .tree import Tree
from .values import from_numpy
from .zips import Archive

NPY = b"\x93NUMPY"
_HEADER_BYTES = 1 << 18
_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def load_npy(path: Path) -> Array:
    with located(path):
        return _array(mapped(path))


def open_npy(path: Path) -> Tree:
    return Tree(from_numpy(load_npy(path)))


def open_npz(path: Path, *, values: bool = True, checksums: bool = True) -> Tree:
    """Without `values`, large compressed arrays may read as zeros, which is quicker."""
    archive, arrays = Archive(path), {}
    check_fields(len(archive.members))
    for name, member in archive.members.items():
        try:
            if member.compress_type and not values and member.file_size > BLOCK_BYTES:
                shape, _, dtype, _ = _header(archive.start_of(name))
                array = np.broadcast_to(np.zeros((), dtype), shape)
            else:
                array = _array(archive.read(name, checksums and values))
        except ShardsetError as error:
            raise ShardsetError(f"{name!r}: {error.problem}", field=name) from None
        arrays[name.removesuffix(".npy")] = from_numpy(array)
    if len(arrays) < len(archive.members):
        raise ShardsetError("two of its arrays have the same name.")
    return Tree(arrays, seekable=not archive.deflated)


def _array(data: memoryview) -> Array:
    shape, fortran, dtype, start = _header(data)
    data, rows, row_size = data[start:], shape[0] if shape else 1, math.prod(shape[1:]) * dtype.itemsize
    if len(data) != rows * row_size:
        raise ShardsetError(
            f"its header says {rows:,} rows, but the file holds {len(data) // max(row_size, 1):,} "
            f"({len(data):,} bytes). The dump was probably interrupted; write this file again."
        )
    return np.ndarray(shape, dtype, data, order="F" if fortran else "C")


def _header(data: memoryview) -> tuple[tuple[int, ...], bool, DType, int]:
    file = io.BytesIO(data[:_HEADER_BYTES])
    try:
        version = npy.read_magic(file)
        shape, fortran, dtype = _version_3(file) if version == (3, 0) else _HEADER_READERS[version](file)
        if len(shape) > 32 or any(type(size) is not int or size < 0 for size in shape):
            raise ValueError(f"the shape is {shape}")
    except Exception as error:  # The header is Python source, so its parser can raise almost anything.
        raise ShardsetError(f"it has no valid .npy header ({str(error)[:200]}).") from None
    if dtype.hasobject or (dtype.kind == "V" and not dtype.names):
        kind = "Python objects" if dtype.hasobject else f"type {dtype}"
        raise ShardsetError(f"it holds an array of {kind}, not of numbers or text, and was not read.")
    check_shape("its array", shape, max(dtype.itemsize, 1), math.prod(shape) * dtype.itemsize)
    return shape, fortran, dtype, file.tell()


def _version_3(file: io.BytesIO) -> tuple[tuple[int, ...], bool, Any]:
    """Version 2 in UTF-8, for which numpy has no public reader."""
    header = ast.literal_eval(file.read(int.from_bytes(file.read(4), "little")).decode())
    return tuple(header["shape"]), bool(header["fortran_order"]), npy.descr_to_dtype(header["descr"])
