"""`OpenShard.fetch` for the gather. In Python it would hold the GIL, and bring each page into the CPU's cache twice.

A shard is a row of a `Column.table`, which starts at `entry`. An `offset` counts bytes from the start of its data.
"""

from typing import Any

import numpy as np

from ...format.jit import address_in, call_c, pointer, subroutine
from ...format.read.column import ENTRY, FIRST, MARKS, PATH, PENDING, PLACE, START, SUMS, SUMS_PATH, WIDTH
from ...format.spec.pages import PAGE, PAGE_BITS, SUM_BYTES
from .copying import copy_elements
from .files import (
    BAD_ELEMENT,
    BAD_TABLE,
    CRC32,
    SCRATCH,
    SCRATCH_PAGES,
    SUMS_SCRATCH,
    advise_file,
    advise_map,
    read_bytes,
    shard_slot,
    sums_slot,
)

DAMAGED = -2
_SUMS_BLOCK = 2**15  # bytes, which stand for 32 MiB


@subroutine
def is_unchecked(table: Any, entry: int, offset: int, size: int) -> bool:
    """Whether any page under some bytes has yet to be checked."""
    if not table[entry + PENDING]:
        return False
    marks, start = table[entry + MARKS], table[entry + START] + offset
    if not marks:
        return True
    page, last = start >> PAGE_BITS, (start + size - 1) >> PAGE_BITS
    marked = pointer(marks, np.uint8)[page] & pointer(marks, np.uint8)[last]  # with no branch, as most spans are short
    for between in range(page + 1, last):
        marked &= pointer(marks, np.uint8)[between]
    if marked:
        _settle(table, entry, pointer(marks, np.uint8))
    return not marked


@subroutine
def _settle(table: Any, entry: int, marks: Any) -> None:
    """Lower PENDING past the pages that have been marked, by whichever thread or process."""
    first, pending = table[entry + START] >> PAGE_BITS, table[entry + PENDING]
    if pending > first and marks[pending - 1]:
        while pending > first and marks[pending - 1]:
            pending -= 1
        table[entry + PENDING] = pending if pending > first else 0


@subroutine
def advise_sums(table: Any, entry: int, offset: int, size: int, system: Any, state: int) -> None:
    """Short spans are bound by requests, so their sums are asked for in large blocks. Long ones are bound by bytes."""
    start, path = table[entry + START] + offset, table[entry + SUMS_PATH]
    place, step = table[entry + SUMS] + (start >> PAGE_BITS) * SUM_BYTES, _SUMS_BLOCK if size < _SUMS_BLOCK else PAGE
    for block in range(place & -step, place + ((size >> PAGE_BITS) + 1) * SUM_BYTES, step):
        if path:
            advise_file(path, sums_slot(path), block, step, system, state)
        else:
            advise_map(block, step, system, state)


@subroutine
def fetch(table: Any, entry: int, offset: int, count: int, target: int, size: int, system: Any, state: int) -> int:
    """Check the pages under some elements. If they are not mapped, also copy them from the bytes that were checked."""
    width, path, data_start = table[entry + WIDTH], table[entry + PATH], table[entry + START]
    step, position = abs(width), data_start + offset
    stop, file_size = position + count * step, data_start + (table[entry + ENTRY + FIRST] - table[entry + FIRST]) * step
    while position < stop:
        start = position & -PAGE
        end = min(start + SCRATCH_PAGES * PAGE, (stop + PAGE - 1) & -PAGE, file_size)
        pages = state + 8 * SCRATCH if path else table[entry + PLACE] - data_start + start
        if path and not read_bytes(path, shard_slot(entry), start, end - start, pages, system, state):
            return int(path)
        sums = _sums(table, entry, start, end, system, state)
        if not sums:
            return int(table[entry + SUMS_PATH])
        bad = _first_bad(pages, start, end, sums, table[entry + MARKS], system)
        if bad < end:
            return _damaged(table, table[entry + FIRST] + (max(bad, position) - data_start) // step, state)
        some = (min(end, stop) - position) // step
        if path:
            copy_elements(target, size, pages + position - start, width, some)
        position, target = end, target + some * size
    return 0


@subroutine
def _sums(table: Any, entry: int, start: int, end: int, system: Any, state: int) -> int:
    """The address of the sums of some of a file's bytes, or 0 if they can't be read."""
    place, path = table[entry + SUMS] + (start >> PAGE_BITS) * SUM_BYTES, table[entry + SUMS_PATH]
    if not path:
        return int(place)
    size, scratch = ((end - start + PAGE - 1) >> PAGE_BITS) * SUM_BYTES, state + 8 * SUMS_SCRATCH
    return scratch if read_bytes(path, sums_slot(path), place, size, scratch, system, state) else 0


@subroutine
def _first_bad(pages: int, start: int, end: int, sums: int, marks: int, system: Any) -> int:
    """Check and mark a file's bytes `start` to `end`, which are at `pages`. Returns a bad page's start, or `end`."""
    for at in range(start, end, PAGE):
        if not marks or not pointer(marks, np.uint8)[at >> PAGE_BITS]:
            found = call_c(system[CRC32], 0, pages + at - start, min(PAGE, end - at), 0)
            if found != pointer(sums, np.int32)[(at - start) >> PAGE_BITS]:
                return at
            if marks:
                pointer(marks, np.uint8)[at >> PAGE_BITS] = 1
    return end


@subroutine
def _damaged(table: Any, element: int, state: int) -> int:
    pointer(state, np.int64)[BAD_TABLE], pointer(state, np.int64)[BAD_ELEMENT] = address_in(table), element
    return DAMAGED
