"""A shard's safetensors header. The official package can't stream a file, nor say where its data starts."""

import functools
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..dtypes import CODES, DTYPES, DType
from ..errors import Violation, os_errors
from .jsontext import JSON_ERRORS, parse_json
from .manifest import Attachment, Count, Shard
from .rules import locate

DATA_START = 4096
MAX_HEADER_BYTES = 2**20


class _Tensor(msgspec.Struct):
    dtype: str
    shape: Annotated[list[Count], msgspec.Meta(max_length=64)]
    data_offsets: tuple[Count, Count]


def encode_header(dtype: DType, shape: tuple[int, ...], size: int = DATA_START) -> bytes:
    """Everything before the data of a one-tensor file, padded to `size` bytes."""
    tensor = _Tensor(CODES[dtype], list(shape), (0, math.prod(shape) * dtype.itemsize))
    return (size - 8).to_bytes(8, "little") + msgspec.json.encode({"data": tensor}).ljust(size - 8)


@contextmanager
def open_listed(root: Path, entry: Shard | Attachment) -> Iterator[FileIO]:
    """Open a file that the manifest lists, having checked its place, type and size."""
    with os_errors(path := locate(root, entry.path), "read it"):
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            found = "is missing. The copy is incomplete, or the dataset was overwritten after it was opened."
            raise Violation("file-present", path, found) from None
        if not stat.S_ISREG(status.st_mode):
            raise Violation("file-present", path, "is not a regular file.")
        if status.st_size != entry.size:
            found = f"has {status.st_size:,} bytes, but the manifest says {entry.size:,}. Copy it again."
            raise Violation("file-size", path, found)
        with FileIO(path) as file:
            yield file


def data_start(file: FileIO, shard: Shard) -> int:
    """Check an open shard's header against the manifest, and return the position of its data."""
    path, length = str(file.name), int.from_bytes(file.read(8), "little")
    start = 8 + length
    if length > MAX_HEADER_BYTES or start > shard.size:
        found = f"declares a header of {length:,} bytes in a file of {shard.size:,}; the limit is {MAX_HEADER_BYTES:,}."
        raise Violation("shard-header", path, found)
    try:
        tensors = _parse(file.read(length))
    except JSON_ERRORS as error:
        raise Violation("shard-header", path, f"has no valid safetensors header: {error}.") from None
    if len(tensors) != 1:
        raise Violation("shard-tensor", path, f"holds {len(tensors)} tensors, not one.")
    [tensor] = tensors
    if tensor.dtype != shard.dtype or math.prod(tensor.shape) != shard.count:
        found = f"holds {tensor.dtype} {tensor.shape}, but the manifest says {shard.count:,} of {shard.dtype}."
        raise Violation("shard-matches", path, found)
    needed = shard.count * DTYPES[shard.dtype].itemsize
    if tensor.data_offsets != (0, needed) or start + needed != shard.size:
        found = f"has {shard.size - start:,} bytes of data at {list(tensor.data_offsets)}, but needs {needed:,}."
        raise Violation("shard-data", path, found)
    if start % 8:
        raise Violation("shard-aligned", path, f"has its data at byte {start:,}, which is not a multiple of 8.")
    return start


@functools.lru_cache(16)  # the full shards of a column all have the same header
def _parse(text: bytes) -> list[_Tensor]:
    header = msgspec.convert(parse_json(text), dict[str, Any])
    return [msgspec.convert(value, _Tensor) for key, value in header.items() if key != "__metadata__"]
