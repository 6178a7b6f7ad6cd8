"""A source file's bytes, decompressed if need be: block by block, or as one buffer that costs no private memory."""

import bz2
import lzma
import mmap
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import zstandard
from zlib_ng import gzip_ng, zlib_ng

from ...format import ShardsetError
from ..limits import check_expansion

BLOCK_BYTES = 1 << 20
GZIP = b"\x1f\x8b"
# pzstd starts with one of the sixteen frames that a decoder skips.
ZSTD = b"\x28\xb5\x2f\xfd", *(bytes([0x50 + number]) + b"\x2a\x4d\x18" for number in range(16))
_STREAMS: dict[bytes, Callable[[IO[bytes]], Any]] = {GZIP: gzip_ng.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}
COMPRESSED = *_STREAMS, *ZSTD
_ERRORS: Any = EOFError, OSError, lzma.LZMAError, zlib_ng.error, zstandard.ZstdError
_ZSTD_STEP = 1 << 12  # A step is expanded at once, and zstd can expand 32,000 times.


def starts_with(path: Path, *magics: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(32).startswith(magics)


def mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        return _map(file)


def decompressed(path: Path) -> memoryview:
    """The file's content, whether it is plain or compressed."""
    if not starts_with(path, *COMPRESSED):
        return mapped(path)
    with path.open("rb") as file:
        return spilled(content_blocks(file))


def content_blocks(file: IO[bytes]) -> Generator[bytes, None, None]:
    """The content of a file that was just opened, whether it is plain or compressed."""
    head, stored = file.read(8), os.fstat(file.fileno()).st_size
    file.seek(0)
    opener = next((opener for magic, opener in _STREAMS.items() if head.startswith(magic)), None)
    blocks = _zstd_blocks(file) if head.startswith(ZSTD) else blocks_of(opener(file) if opener else file)
    try:
        yield from limited(blocks, stored)
    except _ERRORS as error:
        raise ShardsetError(f"the compressed data is damaged or cut short ({error}).") from None


def blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(BLOCK_BYTES), b"")


def limited(blocks: Iterable[bytes], stored: int) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        size += len(block)
        check_expansion("the decompressed data", size, stored)
        yield block


def _zstd_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Frame by frame, since zstandard's own stream ends silently in the middle of one."""
    decompressor, frame, pending = zstandard.ZstdDecompressor(max_window_size=2**31), None, bytearray()
    data = file.read(_ZSTD_STEP)
    while data:
        frame = frame or decompressor.decompressobj()
        pending += frame.decompress(data)
        data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
        data = data or file.read(_ZSTD_STEP)
        if len(pending) >= BLOCK_BYTES or not data:
            yield bytes(pending)
            pending.clear()
    if frame is not None:
        raise EOFError("its last frame does not end")


def spilled(blocks: Iterable[bytes]) -> memoryview:
    """All the blocks as one buffer, by way of a nameless temporary file."""
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            try:
                file.write(block)
                file.flush()
            except OSError as error:
                raise ShardsetError(
                    f"cannot decompress into {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a larger disk."
                ) from None
        return _map(file)


def _map(file: IO[bytes]) -> memoryview:
    if os.fstat(file.fileno()).st_size == 0:
        return memoryview(b"")
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
