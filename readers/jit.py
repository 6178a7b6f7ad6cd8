"""Compiling with numba, and the raw memory operations that numba lacks. Addresses are plain integers."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])
Codegen = tuple[Any, Callable[..., Any]]
LINE = 64  # bytes in a cache line
_BYTES, _INT, _LONG = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)


def compiled(function: Function) -> Function:
    """Serial machine code that runs without the GIL. numba's own threads would not survive a fork."""
    try:
        return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))
    except RuntimeError:  # there is no writable folder for the cache
        return cast(Function, numba.njit(nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """A piece of a compiled function. It is compiled and cached with its caller."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)(function))


def _operation(typer: Callable[..., Codegen]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(typer))


@_operation
def pointer(typing: Any, address: Any, element: Any) -> Codegen:
    """An address as a pointer to elements of a numpy type. Nothing checks an index into it."""
    result = types.CPointer(element.dtype)
    return result(types.int64, element), lambda context, b, _, args: b.inttoptr(args[0], context.get_value_type(result))


@_operation
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Codegen:
    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        cgutils.raw_memcpy(b, b.inttoptr(args[0], _BYTES), b.inttoptr(args[1], _BYTES), args[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@_operation
def stream_line(typing: Any, target: Any, source: Any, index: Any) -> Codegen:
    """`target[i] = source[i]` for one aligned cache line of integers, past the caches. A `fence` publishes it."""

    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        lanes = 8 * LINE // target.dtype.bitwidth
        wide, narrow = (ir.VectorType(ir.IntType(side.dtype.bitwidth), lanes) for side in (target, source))
        value = b.load(b.bitcast(b.gep(args[1], [args[2]]), narrow.as_pointer()), align=1)
        if source.dtype.bitwidth < target.dtype.bitwidth:
            value = (b.sext if source.dtype.signed else b.zext)(value, wide)
        elif source.dtype.bitwidth > target.dtype.bitwidth:
            value = b.trunc(value, wide)
        store = b.store(value, b.bitcast(b.gep(args[0], [args[2]]), wide.as_pointer()), align=LINE)
        store.set_metadata("nontemporal", b.module.add_metadata([_INT(1)]))

    return types.void(target, source, types.int64), build


@_operation
def fence(typing: Any) -> Codegen:
    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        b.fence("seq_cst")

    return types.void(), build


@_operation
def zero_bytes(typing: Any, target: Any, count: Any) -> Codegen:
    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        cgutils.memset(b, b.inttoptr(args[0], _BYTES), args[1], 0)

    return types.void(types.int64, types.int64), build


@_operation
def prefetch(typing: Any, address: Any) -> Codegen:
    """Start loading a cache line. It never faults, whatever the address."""

    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(b.module, kind, "llvm.prefetch.p0")
        b.call(function, [b.inttoptr(args[0], _BYTES), _INT(0), _INT(3), _INT(1)])

    return types.void(types.int64), build


@_operation
def call_c(typing: Any, function: Any, a: Any, b: Any, c: Any, d: Any) -> Codegen:
    """Call a C function of up to four integers or pointers, all passed in registers, and read an int result."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        callee = builder.inttoptr(args[0], ir.FunctionType(_INT, [_LONG] * 4).as_pointer())
        return builder.sext(builder.call(callee, args[1:]), _LONG)

    return types.int64(*[types.int64] * 5), build
