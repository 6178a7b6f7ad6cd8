"""A shard's safetensors header. The official package can't stream a file, nor say where its data starts."""

import functools
import math
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..dtypes import CODES, DTYPES, DType
from ..errors import Violation, os_errors
from .jsontext import JSON_ERRORS, MAX_DEPTH, outline_json
from .manifest import MAX_COUNT, Attachment, Count, Shard
from .rules import locate

DATA_START = 4096
MAX_HEADER_BYTES = 2**20
_MAX_NUMBER = 2.0**1023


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
            raise missing_file(path) from None
        if not stat.S_ISREG(status.st_mode):
            raise Violation("file-present", path, "is not a regular file.")
        require_size(path, status.st_size, entry)
        with FileIO(path) as file:
            yield file


def missing_file(path: str) -> Violation:
    found = "is missing. The copy is incomplete, or the dataset was overwritten after it was opened."
    return Violation("file-present", path, found)


def require_size(path: str, size: int, entry: Shard | Attachment) -> None:
    if size != entry.size:
        raise Violation("file-size", path, f"has {size:,} bytes, but the manifest says {entry.size:,}. Copy it again.")


def data_start(file: FileIO, shard: Shard) -> int:
    """Check an open shard's header against the manifest, and return the position of its data."""
    return checked_start(str(file.name), file.read, shard)


def checked_start(path: str, read: Callable[[int], bytes], shard: Shard) -> int:
    """The same for a shard whose next bytes `read` gives."""
    length = int.from_bytes(read(8), "little")
    start = 8 + length
    if length > MAX_HEADER_BYTES or start > shard.size:
        found = f"declares a header of {length:,} bytes in a file of {shard.size:,}; the limit is {MAX_HEADER_BYTES:,}."
        raise Violation("shard-header", path, found)
    try:
        tensors = _parse(text := read(length))
    except JSON_ERRORS as error:
        found = f"has no valid safetensors header: {error}. It is {text.rstrip(b' ')!r:.200}."
        raise Violation("shard-header", path, found) from None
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
    header = msgspec.convert(outline_json(text), dict[str, Any])
    _check_limits(header, 1)
    metadata = header.pop("__metadata__", None)
    if metadata is not None and not (isinstance(metadata, dict) and all(type(v) is str for v in metadata.values())):
        raise ValueError("__metadata__ is not an object of strings")
    tensors = [msgspec.convert(value, _Tensor) for value in header.values()]
    if any(math.prod(size or 1 for size in tensor.shape) > MAX_COUNT for tensor in tensors):
        raise ValueError(f"the axes other than 0 multiply to more than {MAX_COUNT:,}")
    return tensors


def _check_limits(value: Any, depth: int) -> None:
    """Other readers of safetensors parse even the keys that they ignore, and have limits not far above these."""
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise ValueError(f"it is more than {MAX_DEPTH} levels deep")
        for inner in value.values() if isinstance(value, dict) else value:
            _check_limits(inner, depth + 1)
    elif isinstance(value, int | float) and float(min(abs(value), sys.float_info.max)) > _MAX_NUMBER:
        raise ValueError("it has a number past 2^1023")
