"""A source file's bytes as one read-only buffer that costs no private memory."""

import gzip
import math
import mmap
import os
import tempfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from ...format import ShardsetError
from ..limits import check_expansion

GZIP = b"\x1f\x8b"
ZSTD = b"\x28\xb5\x2f\xfd"


def starts_with(path: Path, *magics: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(32).startswith(magics)


def mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return _map(file)


def decompressed(path: Path) -> memoryview:
    """The file's content, whether it is plain, gzip or zstd."""
    if not starts_with(path, GZIP, ZSTD):
        return mapped(path)
    with path.open("rb") as file:
        # zstd ends silently on a truncated frame; the parser then finds its own end missing.
        zstd = zstandard.ZstdDecompressor(max_window_size=2**31)
        gzipped = starts_with(path, GZIP)
        stream = gzip.GzipFile(fileobj=file) if gzipped else zstd.stream_reader(file, read_across_frames=True)
        try:
            return spilled(stream, path.stat().st_size)
        except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError) as error:
            raise ShardsetError(f"the compressed data is damaged or cut short ({error}).") from None


def spilled(stream: Any, stored: int) -> memoryview:
    """All that `stream` expands to from `stored` bytes, by way of a nameless temporary file."""
    with stream, tempfile.TemporaryFile() as file:
        while block := stream.read(1 << 20):
            check_expansion("the decompressed data", file.tell() + len(block), stored)
            try:
                file.write(block)
                file.flush()
            except OSError as error:
                raise ShardsetError(
                    f"cannot decompress into {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a larger disk."
                ) from None
        return _map(file)


def scratch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array to fill; a large one lives in a nameless temporary file."""
    if math.prod(shape) * dtype.itemsize <= 64 << 20:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def _map(file: IO[bytes]) -> memoryview:
    if os.fstat(file.fileno()).st_size == 0:
        return memoryview(b"")
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
