"""The checksum of a source file, for a part whose items can't be compared with it."""

from dataclasses import replace
from pathlib import Path

from zlib_ng.zlib_ng import crc32

from ..containers.file_bytes import blocks_of
from ..source import reading
from .planning import Input

CHECKSUM = "source_crc32"  # its key in the part's metadata


def checksum_of(files: tuple[Path, ...]) -> int:
    """Of a file and those that are read along with it."""
    crc = 0
    for path in files:
        with reading(path), path.open("rb") as opened:
            for block in blocks_of(opened):
                crc = crc32(block, crc)
    return crc


def with_checksum(each: Input) -> Input:
    """A part has the metadata of its file's last piece, so only that one needs it."""
    piece = each.piece
    if piece.stop not in (None, piece.count):
        return each
    return replace(each, piece=replace(piece, metadata={**piece.metadata, CHECKSUM: checksum_of(tuple(each.stamp))}))
