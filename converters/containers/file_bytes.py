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
    decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)
    yield from blocks_of(decompressor.stream_reader(file, read_across_frames=True, closefd=False))
    # zstandard ends silently in the middle of a frame.
    data, position = _map(file), 0
    while position < len(data):
        position = _end_of_frame(data, position)
    if position > len(data):
        raise EOFError("its last frame does not end")


def _end_of_frame(data: memoryview, start: int) -> int:
    if data[start] != ZSTD[0][0]:  # A frame to skip has its size after its magic number.
        return start + 8 + int.from_bytes(data[start + 4 : start + 8], "little")
    frame, is_last = bytes(data[start : start + 32]), False
    position = start + zstandard.frame_header_size(frame)
    while not is_last and position <= len(data):
        header = int.from_bytes(data[position : position + 3], "little")
        is_last, is_one_byte_repeated, size = bool(header & 1), header >> 1 & 3 == 1, header >> 3
        position += 3 + (1 if is_one_byte_repeated else size)
    return position + 4 * zstandard.get_frame_parameters(frame).has_checksum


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
