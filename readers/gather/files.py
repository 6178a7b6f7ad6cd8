"""The gather's system calls: advice, and reading the files that are not mapped."""

from typing import Any

import numpy as np

from ...format.read.column import ENTRY
from ...format.spec.pages import PAGE, PAGE_BITS, SUM_BYTES
from ..jit import call_c, pointer, subroutine, zero_bytes
from .copying import copy_elements

_OPEN, _PREAD, _CLOSE, _MADVISE, _FADVISE, CRC32, _OPEN_FLAGS, _WILLNEED, _SYSTEM_PAGE = range(9)  # system.file_calls
_SHARD_SLOTS, _SUMS_SLOTS = 16, 7
_FILES = _SHARD_SLOTS + _SUMS_SLOTS  # descriptors that one call may hold
_ADVICE_STEP = 2**17  # Linux cuts longer advice short
_REMEMBERED = 1021  # pieces of advice
SCRATCH_PAGES = 16

# The state of a call, in 64-bit words. It starts with the paths that are open, and then their descriptors.
BAD_TABLE, BAD_ELEMENT, _BLOCK, _ADVISED = range(2 * _FILES, 2 * _FILES + 4)
SUMS_SCRATCH = _ADVISED + _REMEMBERED
SCRATCH = SUMS_SCRATCH + SCRATCH_PAGES * SUM_BYTES // 8
STATE = SCRATCH + SCRATCH_PAGES * PAGE // 8


@subroutine
def start_call(state: int, block: int) -> None:
    zero_bytes(state, 8 * (SUMS_SCRATCH if block else _FILES))
    pointer(state, np.int64)[_BLOCK] = block


@subroutine
def close_files(system: Any, state: int) -> None:
    files = pointer(state, np.int64)
    for slot in range(_FILES):
        if files[slot]:
            call_c(system[_CLOSE], files[_FILES + slot], 0, 0, 0)


@subroutine
def shard_slot(entry: int) -> int:
    return entry // ENTRY % _SHARD_SLOTS


@subroutine
def sums_slot(path: int) -> int:
    """By path, since many shards have their sums in one file."""
    return _SHARD_SLOTS + path % _SUMS_SLOTS


@subroutine
def advise_map(address: int, size: int, system: Any, state: int) -> None:
    """A block may reach past the map. Advice on other memory, or on none, does no harm."""
    address, size = _in_blocks(address, size, state)
    if _is_news(0, address, size, state):
        for page in range(address & -system[_SYSTEM_PAGE], address + size, _ADVICE_STEP):
            call_c(system[_MADVISE], page, min(_ADVICE_STEP, address + size - page), system[_WILLNEED], 0)


@subroutine
def advise_file(path: int, slot: int, position: int, size: int, system: Any, state: int) -> None:
    position, size = _in_blocks(position, size, state)
    if _is_news(path, position, size, state):
        descriptor = _descriptor(path, slot, system, state)
        for start in range(position, position + size, _ADVICE_STEP):
            call_c(system[_FADVISE], descriptor, start, min(_ADVICE_STEP, position + size - start), system[_WILLNEED])


@subroutine
def _in_blocks(place: int, size: int, state: int) -> tuple[int, int]:
    """Fewer bytes than a block are asked for with the whole blocks that they lie in."""
    block = pointer(state, np.int64)[_BLOCK]
    if size >= block:
        return place, size
    return place & -block, ((place + size + block - 1) & -block) - (place & -block)


@subroutine
def _is_news(path: int, place: int, size: int, state: int) -> bool:
    """Whether this call has not lately asked for the same pages, as a shifted key would. An error only costs time."""
    pages = (path << 20) + (place >> PAGE_BITS) + ((place + size - 1) >> PAGE_BITS << 32)
    words, slot = pointer(state, np.int64), _ADVISED + pages % _REMEMBERED
    known, words[slot] = words[slot] == pages, pages
    return not known


@subroutine
def read_bytes(path: int, slot: int, position: int, size: int, target: int, system: Any, state: int) -> bool:
    descriptor = _descriptor(path, slot, system, state)
    while size:
        got = call_c(system[_PREAD], descriptor, target, min(size, 2**30), position)
        if got <= 0:
            return False
        position, size, target = position + got, size - got, target + got
    return True


@subroutine
def read_elements(
    path: int, slot: int, position: int, width: int, count: int, target: int, size: int, system: Any, state: int
) -> bool:
    """Copy with pread: straight to the target, or through scratch memory where integers widen."""
    step, scratch = abs(width), state + 8 * SCRATCH
    while count:
        some, into = (count, target) if step == size else (min(count, SCRATCH_PAGES * PAGE // step), scratch)
        if not read_bytes(path, slot, position, some * step, into, system, state):
            return False
        if step < size:
            copy_elements(target, size, scratch, width, some)
        position, count, target = position + some * step, count - some, target + some * size
    return True


@subroutine
def _descriptor(path: int, slot: int, system: Any, state: int) -> int:
    """Negative if the file can't be opened, so that any call on it fails."""
    files = pointer(state, np.int64)
    if files[slot] != path:
        if files[slot]:
            call_c(system[_CLOSE], files[_FILES + slot], 0, 0, 0)
        files[_FILES + slot] = call_c(system[_OPEN], path, system[_OPEN_FLAGS], 0, 0)
        files[slot] = path if files[_FILES + slot] >= 0 else 0
    return int(files[_FILES + slot])
