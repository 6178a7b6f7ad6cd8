"""The one gather: copies spans of rows into outputs, widening integers and padding the gaps.

A job fills one output. Its spans are four rows of integers: source, first row, row count, and place in the output.
A source is the address of a `Column.table`, or one of the generated sources below. Every span is checked against its
column and its output before a byte moves, so no index, however damaged, leads outside either. Nor does a byte
move before its page has been checked.
"""

from typing import Any

import numpy as np

from ...format.dtypes import Ints
from ...format.read.column import ENTRY, FIRST, PATH, PLACE, WIDTH
from ..jit import compiled, fence, pointer, subroutine
from .checking import DAMAGED, advise_sums, fetch, is_unchecked
from .copying import COUNT_UP, PIECE, REPEAT, copy_pieces
from .files import (
    BAD_ELEMENT,
    BAD_TABLE,
    STATE,
    advise_file,
    advise_map,
    close_files,
    read_elements,
    shard_slot,
    start_call,
)

CONSTANT = 1  # every element is the span's "first row"
COUNTING = 2  # the elements count up from it

# A job. Spans FROM to TO fill the output's rows BEGIN to END; the rest of those rows get the bits PAD.
SPANS, STRIDE, FROM, TO, OUT, BEGIN, END, ROW, ITEMSIZE, PAD, PAD_ONLY = range(11)
JOB_SIZE = 11

OUT_OF_BOUNDS = -1  # any other failure but DAMAGED is the address of the path that could not be read

_QUEUE = 512 * PIECE
_CHECKED_BYTES = 2**16  # are copied at once: they are in the CPU's cache, and the disk may be busy with the next
_LARGE_OUTPUT = 2**21


@compiled
def gather(jobs: Ints, calls: Ints, block: int) -> tuple[int, int, int]:
    """Run the jobs. Unless `block` is 0, first ask the disk for all their bytes, at least that many at a time.

    Returns 0 or the first failure, and if that is DAMAGED, the column's table and the element that was wanted.
    """
    memory = np.empty(STATE + _QUEUE, np.int64)
    state = memory.ctypes.data
    start_call(state, block)
    system, failure = pointer(calls.ctypes.data, np.int64), 0
    for turn in range(0 if block else 1, 2):
        for number in range(len(jobs)):
            job = pointer(jobs.ctypes.data + 8 * JOB_SIZE * number, np.int64)
            if not failure and job[ROW]:
                failure = _run(job, turn == 0, system, state)
    fence()
    close_files(system, state)
    return (failure, memory[BAD_TABLE], memory[BAD_ELEMENT]) if failure == DAMAGED else (failure, 0, 0)


@subroutine
def _run(job: Any, advising: bool, system: Any, state: int) -> int:
    """Turn a job's spans into pieces of memory. They are copied many at a time, so that the CPU can see ahead."""
    spans, stride, row, size = pointer(job[SPANS], np.int64), job[STRIDE], job[ROW], job[ITEMSIZE]
    out, filled, end, i, last = job[OUT], job[BEGIN], job[END], job[FROM], job[TO]
    large = (end - filled) * row * size >= _LARGE_OUTPUT
    pieces, queued, checked = pointer(state + 8 * STATE, np.int64), 0, 0
    table, entry, position, left, target = pieces, 0, 0, 0, 0  # the part of a span that is still to be queued
    while True:
        done = not left and i >= last and filled >= end
        if done or queued > _QUEUE - 3 * PIECE or checked > _CHECKED_BYTES:
            if advising:
                _advise(pieces, queued, system, state)
            else:
                copy_pieces(pieces, queued, size, large)
            if done:
                return 0
            queued = checked = 0
        if not left:
            source, start, count, at = CONSTANT, 0, 0, end
            if i < last:
                source, start, count, at = spans[i], spans[stride + i], spans[2 * stride + i], spans[3 * stride + i]
                i += 1
                if count == 0:
                    continue
            if count < 0 or at < filled or at > end or count > end - at:
                return OUT_OF_BOUNDS
            if at > filled:
                queued = _push(pieces, queued, out + filled * row * size, job[PAD], REPEAT, (at - filled) * row)
            filled, target = at + count, out + at * row * size
            if job[PAD_ONLY]:
                continue
            if source <= COUNTING:
                queued = _push(pieces, queued, target, start, REPEAT if source == CONSTANT else COUNT_UP, count * row)
                continue
            table, position, left = pointer(source, np.int64), start * row, count * row
            # A column holds under 2**53 elements, so a product that passes the test in floats has not wrapped.
            if start < 0 or float(start) * float(row) > 2.0**53 or left > table[1] - position:
                return OUT_OF_BOUNDS
            entry = _find(table, position)
        width, some = table[entry + WIDTH], min(left, table[entry + ENTRY + FIRST] - position)
        if some:
            if not 0 < abs(width) <= size:
                return OUT_OF_BOUNDS
            offset, path = (position - table[entry + FIRST]) * abs(width), table[entry + PATH]
            unchecked = is_unchecked(table, entry, offset, some * abs(width))
            if unchecked or path:
                failure = _bring(table, entry, offset, some, target, size, unchecked, advising, system, state)
                if failure:
                    return failure
                checked += some * abs(width)
            if not path:
                queued = _push(pieces, queued, target, table[entry + PLACE] + offset, width, some)
        position, left, target, entry = position + some, left - some, target + some * size, entry + ENTRY


@subroutine
def _bring(
    table: Any,
    entry: int,
    offset: int,
    count: int,
    target: int,
    size: int,
    unchecked: bool,
    advising: bool,
    system: Any,
    state: int,
) -> int:
    """See to elements that are unchecked or not mapped. The latter are copied too. `offset` is in bytes of data."""
    width, path, position = table[entry + WIDTH], table[entry + PATH], table[entry + PLACE] + offset
    if advising:
        if unchecked:
            advise_sums(table, entry, offset, count * abs(width), system, state)
        if path:
            advise_file(path, shard_slot(entry), position, count * abs(width), system, state)
        return 0
    if unchecked:
        return fetch(table, entry, offset, count, target, size, system, state)
    return 0 if read_elements(path, shard_slot(entry), position, width, count, target, size, system, state) else path


@subroutine
def _push(pieces: Any, queued: int, target: int, source: int, width: int, count: int) -> int:
    pieces[queued], pieces[queued + 1], pieces[queued + 2], pieces[queued + 3] = target, source, width, count
    return queued + PIECE


@subroutine
def _find(table: Any, position: int) -> int:
    """Where in the table the shard that holds an element is. Most shards are of one size, so a guess comes first."""
    shards = table[0]
    guess = min(shards - 1, int(position / table[1] * shards))
    if table[ENTRY * (guess + 1) + FIRST] <= position < table[ENTRY * (guess + 2) + FIRST]:
        return int(ENTRY * (guess + 1))
    low = 1
    while shards > 1:
        half = shards // 2
        low += half * (table[ENTRY * (low + half) + FIRST] <= position)
        shards -= half
    return ENTRY * low


@subroutine
def _advise(pieces: Any, end: int, system: Any, state: int) -> None:
    for at in range(0, end, PIECE):
        if pieces[at + 2] not in (REPEAT, COUNT_UP):
            advise_map(pieces[at + 1], pieces[at + 3] * abs(pieces[at + 2]), system, state)
