"""Page sums: a CRC-32 for each 4 KiB of a shard, so that a read can check just the bytes that it takes."""

import hashlib
import os
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import RawIOBase
from pathlib import Path

from zlib_ng.zlib_ng import crc32

from ..errors import Violation
from .manifest import MANIFEST, PageSums, Shard

PAGE_BITS = 12
PAGE = 1 << PAGE_BITS
SUM_BYTES = 4
SUMS_REMEDY = "This concerns the page sums alone: `shardset upgrade` makes them anew."
_BLOCK = 64 * PAGE


class BadPage(Exception):
    """A page does not have its sum. The column knows what that means to a user."""

    def __init__(self, page: int) -> None:
        self.page = page


def page_count(size: int) -> int:
    """The pages of a file of `size` bytes. The last may be short."""
    return -(-size // PAGE)


def cut_pages(data: memoryview) -> list[memoryview]:
    return [data[start : start + PAGE] for start in range(0, len(data), PAGE)]


def require_sums(data: memoryview, first: int, sums: bytes) -> None:
    """That some pages of a file, from page `first` on, have these sums."""
    found, wanted = array("I", map(crc32, cut_pages(data))), array("I", sums)
    if found != wanted:
        raise BadPage(first + next(page for page, crc in enumerate(found) if crc != wanted[page]))


def digest(file: RawIOBase) -> tuple[str, "array[int]"]:
    """A file's SHA-256 and its page sums. One pass makes both, so they are of the same bytes."""
    size, sha256, sums = file.seek(0, os.SEEK_END), hashlib.sha256(), array("I")
    block = memoryview(bytearray(min(_BLOCK, PAGE * (1 + size // PAGE))))
    pages = cut_pages(block)  # once, as that takes longer than summing them
    file.seek(0)
    while (count := read_into(file, block)) == len(block):
        sha256.update(block)
        sums.extend(map(crc32, pages))
    sha256.update(block[:count])
    sums.extend(map(crc32, cut_pages(block[:count])))
    return sha256.hexdigest(), sums


def read_into(file: RawIOBase, buffer: memoryview) -> int:
    """Fill a buffer, unless the file ends first. Returns the number of bytes."""
    filled = 0
    while filled < len(buffer) and (count := file.readinto(buffer[filled:])):
        filled += count
    return filled


def by_checksum(page_sums: Iterable[PageSums]) -> dict[str, PageSums]:
    """The entry that serves each SHA-256. Where several name one, any will do."""
    entries: dict[str, PageSums] = {}
    for entry in page_sums:
        entries.update(dict.fromkeys(entry.starts, entry))
    return entries


def first_sum(root: Path, entry: PageSums, shard: Shard) -> int:
    """Where a shard's sums start in an entry's file, provided that they are all in it."""
    file, first, count = entry.file, entry.starts[shard.sha256], page_count(shard.size)
    if file.dtype != "U32" or first + count > file.count:
        found = f"puts the {count:,} page sums of {shard.path} at element {first:,} of {file.path}, "
        found += f"which has {file.count:,} of {file.dtype}."
        raise Violation("sums-range", root / MANIFEST, found)
    return first


@contextmanager
def about_sums() -> Iterator[None]:
    """Add the remedy to an error that concerns page sums, and not the data."""
    try:
        yield
    except Violation as error:
        raise Violation(error.rule, error.file, f"{error.found} {SUMS_REMEDY}") from None
