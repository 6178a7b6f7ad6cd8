"""Compiling with numba, and the raw memory operations that numba lacks. Addresses are plain integers."""

import functools
import hashlib
import linecache
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])
Codegen = tuple[Any, Callable[..., Any]]
_BYTES, _INT, _LONG = ir.IntType(8).as_pointer(), ir.IntType(32), ir.IntType(64)
_sources: dict[str, str] = {}  # a digest of each file that has compiled code


class _Cache(FunctionCache):  # type: ignore[misc]
    """Any error here, such as a full quota or a file cut short, only means compiling without the cache."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first set up its whole compiler, in a quarter of a second. Cached code needs only the runtime."""
        try:
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:
            with suppress(Exception):
                self.flush()  # so that the new code can be saved
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)

    def _index_key(self, *arguments: Any) -> Any:
        """numba notices edits only in a function's own file, not in what it calls or the numbers that it imports."""
        return super()._index_key(*arguments), tuple(sorted(_sources.values()))


class _Unoptimized(JITCodeLibrary):  # type: ignore[misc]
    """Code to be linked into other code. numba would optimize and compile it again for each caller above it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compiled(function: Function) -> Function:
    """Serial machine code that runs without the GIL. numba's own threads would not survive a fork.

    It should fill arrays, not return them: numba runs Python to wrap one, and turns a Ctrl-C there into a SystemError.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(_noted(function))
    with suppress(Exception):  # there may be no writable folder for the cache
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def subroutine(function: Function) -> Function:
    """A function that only compiled code calls. It is optimized, compiled and cached with its caller."""

    @functools.cache
    def translated(context: Any, kinds: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
        flags.nrt, flags.error_model = True, "numpy"
        library = _Unoptimized(context.codegen(), function.__name__)
        return compiler.compile_internal(context.typing_context, context, library, function, kinds, None, flags, {})

    def typer(typing: Any, *kinds: Any) -> Codegen:
        kinds = tuple(map(types.unliteral, kinds))
        code = translated(cpu_target.target_context, kinds)

        def build(context: Any, b: Any, _: Any, args: Any) -> Any:
            context.add_linking_libs([code.library])
            return context.call_internal(b, code.fndesc, code.signature, cgutils.unpack_tuple(b, args[0]))

        return code.signature.return_type(types.StarArgTuple(kinds)), build

    _noted(function)
    return cast(Function, intrinsic(typer))


def operation(typer: Callable[..., Codegen]) -> Callable[..., Any]:
    """A function for compiled code, given as its signature and a builder of its LLVM instructions."""
    return cast(Callable[..., Any], intrinsic(_noted(typer)))


def _noted(function: Function) -> Function:
    """Add a function's file, and the numbers that the file imports, to the key of all cached code."""
    path = function.__code__.co_filename
    if path not in _sources:
        numbers = [value for value in function.__globals__.values() if isinstance(value, int | float | np.number)]
        _sources[path] = hashlib.sha256(repr((linecache.getlines(path), numbers)).encode()).hexdigest()
    return function


@operation
def pointer(typing: Any, address: Any, element: Any) -> Codegen:
    """An address as a pointer to elements of a numpy type. Nothing checks an index into it."""
    result = types.CPointer(element.dtype)
    return result(types.int64, element), lambda context, b, _, args: b.inttoptr(args[0], context.get_value_type(result))


@operation
def address_in(typing: Any, elements: Any) -> Codegen:
    """The inverse of `pointer`."""
    return types.int64(elements), lambda context, b, _, args: b.ptrtoint(args[0], _LONG)


@operation
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Codegen:
    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        cgutils.raw_memcpy(b, b.inttoptr(args[0], _BYTES), b.inttoptr(args[1], _BYTES), args[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@operation
def fence(typing: Any) -> Codegen:
    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        b.fence("seq_cst")

    return types.void(), build


@operation
def zero_bytes(typing: Any, target: Any, count: Any) -> Codegen:
    def build(context: Any, b: Any, _: Any, args: Any) -> None:
        cgutils.memset(b, b.inttoptr(args[0], _BYTES), args[1], 0)

    return types.void(types.int64, types.int64), build


def emit_prefetch(b: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_BYTES, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(b.module, kind, "llvm.prefetch.p0")
    b.call(function, [b.inttoptr(address, _BYTES), _INT(0), _INT(3), _INT(1)])


@operation
def prefetch(typing: Any, address: Any) -> Codegen:
    """Start loading a cache line. It never faults, whatever the address."""
    return types.void(types.int64), lambda context, b, _, args: emit_prefetch(b, args[0])


@operation
def call_c(typing: Any, function: Any, a: Any, b: Any, c: Any, d: Any) -> Codegen:
    """Call a C function of up to four integers or pointers, all passed in registers, and read an int result."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        callee = builder.inttoptr(args[0], ir.FunctionType(_INT, [_LONG] * 4).as_pointer())
        return builder.sext(builder.call(callee, args[1:]), _LONG)

    return types.int64(*[types.int64] * 5), build
