"""The one gather: copies spans of rows into outputs, widening integers and padding the gaps.

A job fills one output. Its spans are four rows of integers: source, first row, row count, and place in the output.
A source is the address of a `Column.table`, or one of the generated sources below. Every span is checked against its
column and its output before a byte moves, so no index, however damaged, leads outside either.
"""

from typing import Any

import numpy as np

from ..format.column import FIRST, PATH, PLACE, WIDTH
from ..format.dtypes import Ints
from .jit import LINE, call_c, compiled, copy_bytes, fence, inlined, pointer, prefetch, stream_line, zero_bytes

CONSTANT = 1  # every element is the span's "first row"
COUNTING = 2  # the elements count up from it

# A job. Spans FROM to TO fill the output's rows BEGIN to END; the rest of those rows get the bits PAD.
SPANS, STRIDE, FROM, TO, OUT, BEGIN, END, ROW, ITEMSIZE, PAD, PAD_ONLY = range(11)
JOB_SIZE = 11

OUT_OF_BOUNDS = -1  # any other failure is the address of the path that could not be read

_OPEN, _PREAD, _CLOSE, _MADVISE, _OPEN_FLAGS, _WILLNEED, _PAGE = range(7)  # the order of system.file_calls
_FILES = 16  # descriptors that one call may hold
_SCRATCH = 2**16
_ADVICE_STEP = 2**17  # Linux cuts longer advice short
_AHEAD, _AHEAD_BYTES = 4, 256
_LARGE_OUTPUT, _LONG_SPAN = 2**21, 1024  # outputs that won't stay in the cache are best written past it


@compiled
def gather(jobs: Ints, calls: Ints, advise: bool) -> int:
    """Run the jobs; with `advise`, ask the disk for all their pages first. Returns 0, or the first failure."""
    state = np.empty(2 * _FILES + _SCRATCH // 8, np.int64)  # open paths, their descriptors, and room for pread
    state[:_FILES] = 0
    system, failure = pointer(calls.ctypes.data, np.int64), 0
    total = 0
    for number in range(len(jobs)):
        total += (jobs[number, END] - jobs[number, BEGIN]) * jobs[number, ROW] * jobs[number, ITEMSIZE]
    large = total >= _LARGE_OUTPUT
    for advising in (True, False):
        for number in range(len(jobs) if advise or not advising else 0):
            if not failure:
                failure = _run(pointer(jobs[number].ctypes.data, np.int64), advising, large, system, state.ctypes.data)
    fence()
    for slot in range(_FILES):
        if state[slot]:
            call_c(calls[_CLOSE], state[_FILES + slot], 0, 0, 0)
    return failure


@inlined
def _run(job: Any, advising: bool, large: bool, system: Any, state: int) -> int:
    spans, stride, row, size = pointer(job[SPANS], np.int64), job[STRIDE], job[ROW], job[ITEMSIZE]
    filled, end, last, out, pad, pad_only = job[BEGIN], job[END], job[TO], job[OUT], job[PAD], job[PAD_ONLY]
    for i in range(job[FROM], last if row else 0):
        source, start, count, at = spans[i], spans[stride + i], spans[2 * stride + i], spans[3 * stride + i]
        if count == 0:
            continue
        if count < 0 or at < filled or at > end or count > end - at:
            return OUT_OF_BOUNDS
        if at > filled and not advising:
            _generate(out + filled * row * size, size, (at - filled) * row, pad, 0)
        filled, target = at + count, out + at * row * size
        if pad_only:
            continue
        if source <= COUNTING:
            if not advising:
                _generate(target, size, count * row, start, source - CONSTANT)
            continue
        if i + _AHEAD < last and spans[i + _AHEAD] > COUNTING:
            _look_ahead(pointer(spans[i + _AHEAD], np.int64), spans[stride + i + _AHEAD] * row)
        table, position, count = pointer(source, np.int64), start * row, count * row
        # A column holds under 2**53 elements, so a product that passes the test in floats has not wrapped.
        if start < 0 or float(start) * float(row) > 2.0**53 or count > table[1] - position:
            return OUT_OF_BOUNDS
        entry = _find(table, position)
        while count:  # once for each shard that the span crosses
            width, some = table[entry + WIDTH], min(count, table[entry + 4 + FIRST] - position)
            place, path = _place(table, entry, position), table[entry + PATH]
            if some and not 0 < abs(width) <= size:
                return OUT_OF_BOUNDS
            if not some or (advising and path):
                pass
            elif advising:
                _advise(place, some * abs(width), system)
            elif not path:
                _convert(target, size, place, width, some, large)
            elif not _read(path, entry // 4 % _FILES, place, width, some, target, size, system, state):
                return int(path)
            position, count, target, entry = position + some, count - some, target + some * size, entry + 4
    if not advising:
        _generate(out + filled * row * size, size, (end - filled) * row, pad, 0)
    return 0


@inlined
def _place(table: Any, entry: int, position: int) -> Any:
    return table[entry + PLACE] + (position - table[entry + FIRST]) * abs(table[entry + WIDTH])


@inlined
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


@inlined
def _look_ahead(table: Any, position: int) -> None:
    if 0 <= position < table[1]:
        source = _place(table, _find(table, position), position)
        for offset in range(0, _AHEAD_BYTES, LINE):
            prefetch(source + offset)


@inlined
def _advise(address: int, count: int, system: Any) -> None:
    for page in range(address & -system[_PAGE], address + count, _ADVICE_STEP):
        call_c(system[_MADVISE], page, min(_ADVICE_STEP, address + count - page), system[_WILLNEED], 0)


@inlined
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
    direct = abs(width) == size
    while count and files[slot]:
        wanted = min(count * abs(width), 2**30 if direct else _SCRATCH)
        got = call_c(system[_PREAD], files[_FILES + slot], target if direct else scratch, wanted, position) // abs(
            width
        )
        if got <= 0:
            break
        if not direct:
            _convert(target, size, scratch, width, got, False)
        position, count, target = position + got * abs(width), count - got, target + got * size
    return count == 0


@inlined
def _convert(target: int, size: int, source: int, width: int, count: int, large: bool) -> None:
    """Where the output is `large`, the whole cache lines of a long span are streamed."""
    head = tail = count
    if large and count * size >= _LONG_SPAN:
        head, tail = -target % LINE // size, count - (target + count * size) % LINE // size
    if abs(width) == size:
        if head:
            copy_bytes(target, source, head * size)
        for offset in range(head * size, tail * size, LINE):
            stream_line(pointer(target, np.uint8), pointer(source, np.uint8), offset)
        if tail < count:
            copy_bytes(target + tail * size, source + tail * size, (count - tail) * size)
    elif size == 8:
        _widen(pointer(target, np.int64), source, width, (head, tail, count, LINE // 8))
    elif size == 4:
        _widen(pointer(target, np.int32), source, width, (head, tail, count, LINE // 4))
    else:
        _widen(pointer(target, np.int16), source, width, (head, tail, count, LINE // 2))


@inlined
def _widen(target: Any, source: int, width: int, cuts: tuple[int, int, int, int]) -> None:
    if width == 2:
        _assign(target, pointer(source, np.uint16), cuts)
    elif width == 1:
        _assign(target, pointer(source, np.uint8), cuts)
    elif width == 4:
        _assign(target, pointer(source, np.uint32), cuts)
    elif width == -2:
        _assign(target, pointer(source, np.int16), cuts)
    elif width == -1:
        _assign(target, pointer(source, np.int8), cuts)
    else:
        _assign(target, pointer(source, np.int32), cuts)


@inlined
def _assign(target: Any, source: Any, cuts: tuple[int, int, int, int]) -> None:
    head, tail, count, lanes = cuts
    for i in range(head):
        target[i] = source[i]
    for i in range(head, tail, lanes):
        stream_line(target, source, i)
    for i in range(tail, count):
        target[i] = source[i]


@inlined
def _generate(target: int, size: int, count: int, first: int, step: int) -> None:
    if first == 0 and step == 0:
        zero_bytes(target, count * size)
    elif size == 8:
        _count(pointer(target, np.int64), count, first, step)
    elif size == 4:
        _count(pointer(target, np.int32), count, first, step)
    elif size == 2:
        _count(pointer(target, np.int16), count, first, step)
    else:
        _count(pointer(target, np.int8), count, first, step)


@inlined
def _count(target: Any, count: int, first: int, step: int) -> None:
    for i in range(count):
        target[i] = first + i * step
