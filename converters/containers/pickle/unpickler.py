"""Reads pickles as data. Nothing is imported, and only the caller's own functions can be called.

The standard unpickler copies every payload, keeps every object until the end, and allocates whatever a damaged memo
index asks for. This one leaves payloads in the mapped file and hands a long list over piece by piece.
"""

import codecs
import functools
import pickle
import pickletools
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ....format import ShardsetError
from ...batch import Batch, dicts_of
from ..values import text_or_bytes
from .keys import fill

ALWAYS_REMEMBERED = 1 << 14
SCAN_BYTES = 1 << 20
_PUTS = pickle.MEMOIZE + pickle.LONG_BINPUT
_NEWLINE = re.compile(b"\n")
_QUOTED = re.compile(rb"""(['"])(?:[^\\]|\\[\\'"nrtx])*\1""")
_BINGET, _MEMOIZE, _MARK, _BININT1, _BININT2 = (
    pickle.BINGET + pickle.MEMOIZE + pickle.MARK + pickle.BININT1 + pickle.BININT2
)


@dataclass(slots=True)
class Unbuilt:
    """An object that a pickle makes in two steps. `build` takes its state and returns the value."""

    build: Callable[[Any], Any]
    slot: int = -1


class Shortcut(Protocol):
    """Reads common runs of opcodes at once. What it declines is interpreted."""

    function: Any

    def array(self, position: int) -> int:
        """Is offered the position of each use of `function`, and returns the end of what it has read, or 0."""

    def dicts(self, position: int) -> bool:
        """Is offered the position of each dict in the outermost list, and says whether it has read it."""


class Unpickler:
    """One pickle in `data`, from `position` on. `names` gives the meaning of each global that it may use."""

    def __init__(
        self,
        data: memoryview,
        names: Mapping[str, Any],
        position: int = 0,
        persistent: Callable[[Any], Any] | None = None,
    ) -> None:
        self.data, self.names, self.position, self.persistent = data, names, position, persistent
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}
        self.slot = 0
        self.shortcut: Shortcut | None = None
        self.in_runs = False

    def load(self) -> Any:
        for _ in self._run():
            pass
        return self.stack[0]

    def runs(self) -> Iterator[list[Any]]:
        """The entries of a pickled list, in the runs that it was written in. A Batch stands for several dicts."""
        self.in_runs = True
        for _ in self._run():
            yield self.stack[0].copy()
            self.stack[0].clear()
        if type(self.stack[0]) is not list:
            raise ShardsetError("the pickle is damaged: it starts as a list, and ends as something else.")
        yield self.stack[0]

    def _run(self) -> Iterator[None]:
        """Interprets the pickle, pausing each time its outermost list has grown."""
        data, stack, memo, position = self.data, self.stack, self.memo, self.position
        shortcut = self.shortcut
        try:
            while True:
                code = data[position]
                # These are most of the steps in any long pickle, so they skip the table.
                if code == _BINGET:
                    value = memo[data[position + 1]]
                    # A shortcut needs `recalled`, a pass over the file that only a long pickle repays.
                    is_long = self.slot >= ALWAYS_REMEMBERED
                    if shortcut and value is shortcut.function and is_long and (end := shortcut.array(position)):
                        position = end
                    else:
                        stack.append(value)
                        position += 2
                elif code == _BININT2:
                    stack.append(data[position + 1] | data[position + 2] << 8)
                    position += 3
                elif code == _MEMOIZE:
                    self.put(self.slot)
                    position += 1
                elif code == _MARK:
                    self.marks.append(len(stack))
                    position += 1
                elif code == _BININT1:
                    stack.append(data[position + 1])
                    position += 2
                elif step := _STEPS.get(code):
                    action, argument = step
                    self.position = position + 1 + argument.size
                    if action(self, *argument.unpack_from(data, position + 1)) and len(stack) == 1:
                        yield
                    position = self.position
                else:
                    break
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error):
            cause = "is cut short" if max(position, self.position) >= len(data) else "is damaged"
            raise ShardsetError(f"the pickle {cause} at byte {position:,} of {len(data):,}.") from None
        if code != pickle.STOP[0] or len(stack) != 1:
            name = getattr(pickletools.code2op.get(chr(code)), "name", f"{code:#04x}")  # type: ignore[attr-defined]
            raise ShardsetError(
                f"unexpected opcode {name} at byte {position:,}. The file is damaged, "
                "or is not a pickle of arrays and Python's own values."
            )
        self.position = position + 1

    def take(self, size: int) -> memoryview:
        start, self.position = self.position, self.position + size
        if self.position > len(self.data):
            raise IndexError
        return self.data[start : self.position]

    def line(self) -> bytes:
        end = _NEWLINE.search(self.data, self.position)
        return bytes(self.take((end.start() if end else len(self.data)) + 1 - self.position)[:-1])

    def pop(self, count: int) -> list[Any]:
        return self._pop_from(len(self.stack) - count)

    def pop_marked(self) -> list[Any]:
        return self._pop_from(self.marks.pop())

    def _pop_from(self, start: int) -> list[Any]:
        if start < 0:
            raise IndexError
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def put(self, slot: int) -> None:
        self.slot = slot + 1
        if slot < ALWAYS_REMEMBERED or slot in self.recalled:
            self.memo[slot] = self.stack[-1]

    def put_by_line(self) -> None:
        """Protocol 0, whose later uses of a slot can't be found by a quick scan."""
        slot = int(self.line())
        self.slot, self.memo[slot] = slot + 1, self.stack[-1]

    @functools.cached_property
    def recalled(self) -> set[int]:
        """The number after every byte that could be a LONG_BINGET: a few more slots than are really read."""
        data, slots = np.frombuffer(self.data, np.uint8), set[int]()
        blocks = [data[start : start + SCAN_BYTES + 4] for start in range(0, len(data) - 4, SCAN_BYTES)]
        most = 256 + sum(np.count_nonzero(block == put) for block in blocks for put in _PUTS)
        for block in blocks:
            following = np.ndarray(len(block) - 4, "<u4", block, offset=1, strides=(1,))
            found = following[np.flatnonzero(block[:-4] == pickle.LONG_BINGET[0])]
            slots.update(found[found <= most].tolist())
        return slots

    def append(self, values: list[Any]) -> bool:
        list.extend(self.stack[-1], values)
        return True

    def set_items(self, pairs: list[Any]) -> None:
        fill(self.stack[-1], pairs[::2], pairs[1::2])

    def find(self, module: str, name: str) -> None:
        qualified = ".".join(("builtins" if module == "__builtin__" else module, name))
        if qualified not in self.names:
            raise ShardsetError(
                f"the pickle uses {qualified[:200]!r}, which was not run. "
                "Only arrays, tensors and Python's own values are read; save the data as those, "
                "or leave the file out with --ignore."
            )
        self.stack.append(self.names[qualified])

    def call(self) -> None:
        arguments = self.stack.pop()
        if type(arguments) is not tuple:
            raise TypeError
        result = self.stack[-1] = self.stack[-1](*arguments)
        if type(result) is Unbuilt:
            result.slot = self.slot

    def build(self) -> None:
        state = self.stack.pop()
        target: Any = self.stack[-1]
        if type(target) is dict:
            if others := {*state} - {"_metadata"}:  # A state dict keeps only the versions of its modules there.
                raise ShardsetError(
                    f"a dict has the attribute {min(others)!r:.80}, which would be lost. Make it a key."
                )
            return
        self.stack[-1], slot = target.build(state), target.slot
        if self.memo.get(slot) is target:
            self.memo[slot] = self.stack[-1]

    def load_persistent(self) -> None:
        if self.persistent is None:
            raise TypeError
        self.stack[-1] = self.persistent(self.stack[-1])


def _marked_dict(u: Unpickler) -> None:
    pairs = u.pop_marked()
    u.stack.append(fill({}, pairs[::2], pairs[1::2]))


def _tuple(u: Unpickler, size: int) -> None:
    """No mark precedes a short tuple, so its first dicts may have been taken for entries of the list."""
    if u.in_runs and u.marks == [1]:
        u.stack[-size:] = [each for top in u.stack[-size:] for each in (dicts_of(top) if type(top) is Batch else [top])]
    u.stack.append(tuple(u.pop(size)))


def _new_dict(u: Unpickler) -> None:
    if not (u.shortcut and u.in_runs and u.marks == [1] and u.shortcut.dicts(u.position - 1)):
        u.stack.append({})


def _push_text(u: Unpickler, size: int) -> None:
    u.stack.append(str(u.take(size), "utf-8", "surrogatepass"))


def _push_python2_text(u: Unpickler, size: int) -> None:
    u.stack.append(text_or_bytes(u.take(size)))


def _push_quoted(u: Unpickler) -> None:
    line = u.line()
    if not _QUOTED.fullmatch(line):
        raise ValueError
    u.stack.append(text_or_bytes(codecs.decode(line[1:-1], "unicode_escape").encode("latin-1")))


def _push_decimal(u: Unpickler) -> None:
    line = u.line()
    u.stack.append(line == b"01" if line in (b"00", b"01") else int(line.removesuffix(b"L")))


def _push_integer(u: Unpickler, size: int) -> None:
    u.stack.append(int.from_bytes(u.take(size), "little", signed=True))


def _push_bytes(u: Unpickler, size: int) -> None:
    u.stack.append(u.take(size))


def _push(u: Unpickler, value: Any) -> None:
    u.stack.append(value)


def _skip(u: Unpickler, *argument: int) -> None:
    pass


# Each opcode's argument, as a struct format, and its action.
_OPCODES: dict[bytes, tuple[str, Callable[..., bool | None]]] = {
    pickle.PROTO: ("B", _skip),
    pickle.FRAME: ("Q", _skip),
    pickle.READONLY_BUFFER: ("", _skip),
    pickle.NONE: ("", lambda u: _push(u, None)),
    pickle.NEWTRUE: ("", lambda u: _push(u, True)),
    pickle.NEWFALSE: ("", lambda u: _push(u, False)),
    pickle.BININT: ("i", _push),
    pickle.LONG1: ("B", _push_integer),
    pickle.LONG4: ("I", _push_integer),
    pickle.BINFLOAT: ("8s", lambda u, raw: _push(u, *struct.unpack(">d", raw))),
    pickle.SHORT_BINUNICODE: ("B", _push_text),
    pickle.BINUNICODE: ("I", _push_text),
    pickle.BINUNICODE8: ("Q", _push_text),
    pickle.SHORT_BINSTRING: ("B", _push_python2_text),
    pickle.BINSTRING: ("I", _push_python2_text),
    pickle.SHORT_BINBYTES: ("B", _push_bytes),
    pickle.BINBYTES: ("I", _push_bytes),
    pickle.BINBYTES8: ("Q", _push_bytes),
    pickle.BYTEARRAY8: ("Q", _push_bytes),
    pickle.EMPTY_TUPLE: ("", lambda u: _push(u, ())),
    pickle.TUPLE1: ("", lambda u: _tuple(u, 1)),
    pickle.TUPLE2: ("", lambda u: _tuple(u, 2)),
    pickle.TUPLE3: ("", lambda u: _tuple(u, 3)),
    pickle.TUPLE: ("", lambda u: u.stack.append(tuple(u.pop_marked()))),
    pickle.EMPTY_LIST: ("", lambda u: u.stack.append([])),
    pickle.APPEND: ("", lambda u: u.append(u.pop(1))),
    pickle.APPENDS: ("", lambda u: u.append(u.pop_marked())),
    pickle.EMPTY_DICT: ("", _new_dict),
    pickle.SETITEM: ("", lambda u: u.set_items(u.pop(2))),
    pickle.SETITEMS: ("", lambda u: u.set_items(u.pop_marked())),
    pickle.BINPUT: ("B", Unpickler.put),
    pickle.LONG_BINPUT: ("I", Unpickler.put),
    pickle.LONG_BINGET: ("I", lambda u, slot: u.stack.append(u.memo[slot])),
    pickle.GLOBAL: ("", lambda u: u.find(u.line().decode(), u.line().decode())),
    pickle.STACK_GLOBAL: ("", lambda u: u.find(*u.pop(2))),
    pickle.REDUCE: ("", Unpickler.call),
    pickle.BUILD: ("", Unpickler.build),
    pickle.BINPERSID: ("", Unpickler.load_persistent),
    # A set is read as a list, in the order of the file.
    pickle.EMPTY_SET: ("", lambda u: u.stack.append([])),
    pickle.ADDITEMS: ("", lambda u: u.append(u.pop_marked())),
    pickle.FROZENSET: ("", lambda u: u.stack.append(u.pop_marked())),
    # Protocols 0 and 1.
    pickle.INT: ("", _push_decimal),
    pickle.LONG: ("", _push_decimal),
    pickle.FLOAT: ("", lambda u: _push(u, float(u.line()))),
    pickle.STRING: ("", _push_quoted),
    pickle.UNICODE: ("", lambda u: _push(u, u.line().decode("raw_unicode_escape"))),
    pickle.LIST: ("", lambda u: u.stack.append(u.pop_marked())),
    pickle.DICT: ("", _marked_dict),
    pickle.PUT: ("", Unpickler.put_by_line),
    pickle.GET: ("", lambda u: u.stack.append(u.memo[int(u.line())])),
}
_STEPS = {code[0]: (action, struct.Struct("<" + layout)) for code, (layout, action) in _OPCODES.items()}
