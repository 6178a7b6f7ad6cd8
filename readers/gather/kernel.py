"""The one gather: copies spans of rows into outputs, widening integers and padding the gaps.

A job fills one output. Its spans are four rows of integers: source, first row, row count, and place in the output.
A source is the address of a `Column.table`, or one of the generated sources below. Every span is checked against its
column and its output before a byte moves, so no index, however damaged, leads outside either.
"""

from typing import Any

import numpy as np

from ...format.dtypes import Ints
from ...format.read.column import FIRST, PATH, PLACE, WIDTH
from ..jit import call_c, compiled, fence, pointer, subroutine
from .copying import COUNT_UP, PIECE, REPEAT, copy_pieces, widen

CONSTANT = 1  # every element is the span's "first row"
COUNTING = 2  # the elements count up from it

# A job. Spans FROM to TO fill the output's rows BEGIN to END; the rest of those rows get the bits PAD.
SPANS, STRIDE, FROM, TO, OUT, BEGIN, END, ROW, ITEMSIZE, PAD, PAD_ONLY = range(11)
JOB_SIZE = 11

OUT_OF_BOUNDS = -1  # any other failure is the address of the path that could not be read

_OPEN, _PREAD, _CLOSE, _MADVISE, _OPEN_FLAGS, _WILLNEED, _PAGE = range(7)  # the order of system.file_calls
_FILES = 16  # descriptors that one call may hold
_SCRATCH = 2**16  # bytes
_QUEUE = 512 * PIECE
_ADVICE_STEP = 2**17  # Linux cuts longer advice short
_LARGE_OUTPUT = 2**21


@compiled
def gather(jobs: Ints, calls: Ints, advise: bool) -> int:
    """Run the jobs; with `advise`, ask the disk for all their pages first. Returns 0, or the first failure."""
    state = np.empty(2 * _FILES + _SCRATCH // 8 + _QUEUE, np.int64)  # open paths, their descriptors, scratch, pieces
    for slot in range(_FILES):
        state[slot] = 0
    system, total, failure = pointer(calls.ctypes.data, np.int64), 0, 0
    for number in range(len(jobs)):
        job = pointer(jobs.ctypes.data + 8 * JOB_SIZE * number, np.int64)
        total += (job[END] - job[BEGIN]) * job[ROW] * job[ITEMSIZE]
    for turn in range(0 if advise else 1, 2):
        for number in range(len(jobs)):
            job = pointer(jobs.ctypes.data + 8 * JOB_SIZE * number, np.int64)
            if not failure and job[ROW]:
                failure = _run(job, turn == 0, total >= _LARGE_OUTPUT, system, state.ctypes.data)
    fence()
    for slot in range(_FILES):
        if state[slot]:
            call_c(calls[_CLOSE], state[_FILES + slot], 0, 0, 0)
    return failure


@subroutine
def _run(job: Any, advising: bool, large: bool, system: Any, state: int) -> int:
    """Turn a job's spans into pieces of memory. They are copied many at a time, so that the CPU can see ahead."""
    spans, stride, row, size = pointer(job[SPANS], np.int64), job[STRIDE], job[ROW], job[ITEMSIZE]
    out, filled, end, i, last = job[OUT], job[BEGIN], job[END], job[FROM], job[TO]
    pieces, queued = pointer(state + 16 * _FILES + _SCRATCH, np.int64), 0
    table, entry, position, left, target = pieces, 0, 0, 0, 0  # the part of a span that is still to be queued
    while True:
        done = not left and i >= last and filled >= end
        if done or queued > _QUEUE - 3 * PIECE:
            if advising:
                _advise(pieces, queued, system)
            else:
                copy_pieces(pieces, queued, size, large)
            if done:
                return 0
            queued = 0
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
        width, some, path = table[entry + WIDTH], min(left, table[entry + 4 + FIRST] - position), table[entry + PATH]
        if some:
            place = table[entry + PLACE] + (position - table[entry + FIRST]) * abs(width)
            if not 0 < abs(width) <= size:
                return OUT_OF_BOUNDS
            if not path:
                queued = _push(pieces, queued, target, place, width, some)
            elif not advising and not _read(path, entry // 4 % _FILES, place, width, some, target, size, system, state):
                return int(path)
        position, left, target, entry = position + some, left - some, target + some * size, entry + 4


@subroutine
def _push(pieces: Any, queued: int, target: int, source: int, width: int, count: int) -> int:
    pieces[queued], pieces[queued + 1], pieces[queued + 2], pieces[queued + 3] = target, source, width, count
    return queued + PIECE


@subroutine
def _find(table: Any, position: int) -> int:
    """Where in the table the shard that holds an element is. Most shards are of one size, so a guess comes first."""
    shards = table[0]
    guess = min(shards - 1, int(position / table[1] * shards))
    if table[4 * guess + 4 + FIRST] <= position < table[4 * guess + 8 + FIRST]:
        return int(4 * guess + 4)
    low = 0
    while shards > 1:
        half = shards // 2
        low += half * (table[4 * (low + half) + 4 + FIRST] <= position)
        shards -= half
    return 4 * low + 4


@subroutine
def _advise(pieces: Any, end: int, system: Any) -> None:
    for at in range(0, end, PIECE):
        source, width = pieces[at + 1], pieces[at + 2]
        if width not in (REPEAT, COUNT_UP):
            stop = source + pieces[at + 3] * abs(width)
            for page in range(source & -system[_PAGE], stop, _ADVICE_STEP):
                call_c(system[_MADVISE], page, min(_ADVICE_STEP, stop - page), system[_WILLNEED], 0)


@subroutine
def _read(
    path: int, slot: int, position: int, width: int, count: int, target: int, size: int, system: Any, state: int
) -> bool:
    """Copy with pread: straight to the target, or through scratch memory where integers widen."""
    files, scratch = pointer(state, np.int64), state + 16 * _FILES
    if files[slot] != path:
        if files[slot]:
            call_c(system[_CLOSE], files[_FILES + slot], 0, 0, 0)
        files[_FILES + slot] = call_c(system[_OPEN], path, system[_OPEN_FLAGS], 0, 0)
        files[slot] = path if files[_FILES + slot] >= 0 else 0
    step = abs(width)
    while count and files[slot]:
        into, most = (target, 2**30) if step == size else (scratch, _SCRATCH)
        got = call_c(system[_PREAD], files[_FILES + slot], into, min(count * step, most), position) // step
        if got <= 0:
            break
        if step < size:
            widen(target, size, scratch, width, got)
        position, count, target = position + got * step, count - got, target + got * size
    return count == 0
