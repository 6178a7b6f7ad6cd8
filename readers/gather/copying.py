"""The gather's inner loops: copy, widen and fill pieces of memory that kernel.py has checked.

The loops over elements are written for LLVM directly. As numba functions, one for each pair of types, they took
ten times as long to compile.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...format.jit import Codegen, copy_bytes, emit_prefetch, operation, prefetch, subroutine, zero_bytes

# A piece is four integers: its target, its source, the source's width (negative if signed), and its element count.
# With one of these two for a width, the source is a value instead of an address.
REPEAT, COUNT_UP = 0, 16
PIECE = 4

_LINE = 64  # bytes in a cache line
_AHEAD, _AHEAD_BYTES = 4, 256
_LONG_PIECE, _HUGE_PIECE = 2**10, 2**14
_WIDENINGS = [(size, sign * width) for size in (8, 4, 2) for width in (2, 1, 4) for sign in (1, -1) if width < size]
_LONG = ir.IntType(64)


@subroutine
def copy_pieces(pieces: Any, end: int, size: int, large: bool) -> None:
    """Write elements of `size` bytes. Outputs too `large` to stay in the cache are best written past it."""
    for at in range(0, end, PIECE):
        target, source, width, count = pieces[at], pieces[at + 1], pieces[at + 2], pieces[at + 3]
        later = pieces[min(at + _AHEAD * PIECE, end - PIECE) + 1]
        for offset in range(0, _AHEAD_BYTES, _LINE):
            prefetch(later + offset)
        if width == REPEAT and source == 0:
            zero_bytes(target, count * size)
            continue
        if width in (REPEAT, COUNT_UP):
            _generate(target, size, source, width // COUNT_UP, count)
            continue
        if abs(width) == size:  # a plain copy, so bytes will do
            count, unit, width = count * size, 1, 1
        else:
            unit = size
        # Only whole cache lines can be streamed, so a long piece is a head, a streamed body and a tail.
        some = -target % _LINE // unit if large and count * unit >= _LONG_PIECE else count
        while True:
            if unit > 1:
                _widen(target, unit, source, width, some)
            elif some:
                copy_bytes(target, source, some)
            if some == count:
                break
            target, source, count = target + some * unit, source + some * abs(width), count - some
            lines = count * unit // _LINE
            # The CPU's own prefetching only gets going on a huge piece.
            soon = pieces[min(at + 2 * PIECE, end - PIECE) + 1] if count * unit < _HUGE_PIECE else source
            _stream(target, unit, source, width, lines, soon)
            some = lines * _LINE // unit
            target, source, count = target + some * unit, source + some * abs(width), count - some
            some = count


@subroutine
def copy_elements(target: int, size: int, source: int, width: int, count: int) -> None:
    """A piece that is in the CPU's cache already."""
    if abs(width) == size:
        copy_bytes(target, source, count * size)
    else:
        _widen(target, size, source, width, count)


@operation
def _widen(typing: Any, target: Any, size: Any, source: Any, width: Any, count: Any) -> Codegen:
    """Copy integers into a wider type."""

    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        target, size, source, width, count = args

        def loops(size: int, width: int) -> None:
            lanes = _LINE // size
            with b.if_else(b.icmp_signed(">=", count, _LONG(lanes))) as (whole, short):
                with whole:  # the last line overlaps the one before, which is quicker than a loop over the rest
                    last = b.sub(count, _LONG(lanes))
                    _loop(b, last, lanes, lambda i: _move(b, target, size, source, width, i, lanes))
                    _move(b, target, size, source, width, last, lanes)
                with short:
                    _loop(b, count, 1, lambda i: _move(b, target, size, source, width, i, 1))

        _cases(b, size, width, _WIDENINGS, loops)

    return types.void(*[types.int64] * 5), build


@operation
def _stream(typing: Any, target: Any, size: Any, source: Any, width: Any, lines: Any, soon: Any) -> Codegen:
    """Write whole, aligned lines past the caches, while fetching as many bytes from `soon`. A fence publishes them."""

    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        target, size, source, width, lines, soon = args

        def loop(size: int, width: int) -> None:
            def line(i: Any) -> None:
                emit_prefetch(b, b.add(soon, b.mul(i, _LONG(abs(width)))))
                store = _move(b, target, size, source, width, i, _LINE // size)
                store.align = _LINE
                store.set_metadata("nontemporal", b.module.add_metadata([ir.IntType(32)(1)]))

            _loop(b, b.mul(lines, _LONG(_LINE // size)), _LINE // size, line)

        _cases(b, size, width, [(1, 1), *_WIDENINGS], loop)

    return types.void(*[types.int64] * 6), build


@operation
def _generate(typing: Any, target: Any, size: Any, first: Any, step: Any, count: Any) -> Codegen:
    """target[i] = first + i * step"""

    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        target, size, first, step, count = args

        def loop(size: int, _: int) -> None:
            element = ir.IntType(8 * size)
            elements = b.inttoptr(target, element.as_pointer())
            with cgutils.for_range(b, count) as each:
                b.store(b.trunc(b.add(first, b.mul(each.index, step)), element), b.gep(elements, [each.index]))

        _cases(b, size, size, [(size, size) for size in (8, 4, 2, 1)], loop)

    return types.void(*[types.int64] * 5), build


def _cases(b: Any, size: Any, width: Any, pairs: list[tuple[int, int]], emit: Callable[[int, int], None]) -> None:
    after = b.append_basic_block()
    switch = b.switch(b.add(b.mul(size, _LONG(32)), width), after)
    for pair in pairs:
        switch.add_case(32 * pair[0] + pair[1], block := b.append_basic_block())
        b.position_at_end(block)
        emit(*pair)
        b.branch(after)
    b.position_at_end(after)


def _loop(b: Any, stop: Any, step: int, emit: Callable[[Any], object]) -> None:
    with cgutils.for_range_slice(b, _LONG(0), stop, _LONG(step)) as (i, _):
        emit(i)


def _move(b: Any, target: Any, size: int, source: Any, width: int, index: Any, lanes: int) -> Any:
    """target[index : index + lanes] = source[index : index + lanes]. Returns the store."""
    wide, narrow = (ir.VectorType(ir.IntType(8 * abs(each)), lanes) for each in (size, width))
    value = b.load(b.inttoptr(b.add(source, b.mul(index, _LONG(abs(width)))), narrow.as_pointer()), align=1)
    if abs(width) < size:
        value = (b.sext if width < 0 else b.zext)(value, wide)
    return b.store(value, b.inttoptr(b.add(target, b.mul(index, _LONG(size))), wide.as_pointer()), align=1)
