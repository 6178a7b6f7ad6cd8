"""Two shortcuts through long pickles of small arrays, in protocol 4 or 5.

An array is some 20 opcodes, but differs from the last only in its payload and its size. So the bytes around a payload
are interpreted once and then recognised. In the commonest pickle, a list of like dicts of 1-D arrays, the payloads go
straight into columns. Anything else, down to a frame that ends inside an array, is left to the unpickler.
"""

import bisect
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...batch import Batch
from ...limits import check_shape
from .standins import from_buffer, reconstruct
from .unpickler import Unpickler

LEAST_ITEMS, MOST_ITEMS = 16, 1000  # in a Batch, which costs those who take it as much as many dicts
MOST_KNOWN = 1 << 16
MOST_DICT_BYTES = 1 << 15
_OPEN, _CLOSE = b"}\x94(", ord("u")  # EMPTY_DICT MEMOIZE MARK, and SETITEMS
_SIZE = rb"K.|M.."  # BININT1 or BININT2
_SHAPE = rb"(?P<shape>(?:%s)\x85|(?:%s){2}\x86|(?:%s){3}\x87)\x94" % (_SIZE, _SIZE, _SIZE)  # as a tuple, MEMOIZE


def _get(name: bytes) -> bytes:
    """BINGET or LONG_BINGET."""
    return rb"(?P<%s>h.|j.{4})" % name


def _argument(opcode: bytes) -> int:
    return int.from_bytes(opcode[1:], "little")


class _Spelling(NamedTuple):
    """How one protocol writes an array: what precedes and follows the payload, and the slots they fill."""

    head: re.Pattern[bytes]
    tail: re.Pattern[bytes]
    function: Any
    slots: int


_SPELLINGS = {
    # _frombuffer(payload, dtype, shape, order)
    5: _Spelling(
        re.compile(_get(b"function") + rb"\(\x96(?P<size>.{8})", re.DOTALL),
        re.compile(rb"\x94" + _get(b"dtype") + _SHAPE + _get(b"order") + rb"t\x94R\x94", re.DOTALL),
        from_buffer,
        4,
    ),
    # _reconstruct(ndarray, (0,), code), and then the state (1, shape, dtype, False, payload)
    4: _Spelling(
        re.compile(
            _get(b"function")
            + (_get(b"type") + rb"K\x00\x85\x94" + _get(b"code") + rb"\x87\x94R\x94")
            + (rb"\(K\x01" + _SHAPE + _get(b"dtype") + rb"\x89[BC](?P<size>(?<=C).|(?<=B).{4})"),
            re.DOTALL,
        ),
        re.compile(rb"\x94t\x94b"),
        reconstruct,
        6,
    ),
}


_Column = tuple[str, np.dtype[Any]]
_Known = tuple[_Column, int, bytes]
"""What follows one particular head: its column's name and type, the payload's size, and the tail."""


class SmallArrays:
    def __init__(self, unpickler: Unpickler) -> None:
        self.unpickler = unpickler
        self.data: Any = unpickler.data.obj  # Slices of the map itself are bytes, which compare faster than views.
        self.spelling = _SPELLINGS[5 if bytes(unpickler.data[:2]) == b"\x80\x05" else 4]
        self.function = self.spelling.function
        self.key_and_head = re.compile(_get(b"key") + self.spelling.head.pattern, re.DOTALL)
        self.known: dict[bytes, _Known] = {}
        self.forms: dict[bytes, tuple[tuple[int, ...], np.dtype[Any]]] = {}
        self.recalled: list[int] | None = None

    def array(self, position: int) -> int:
        """Pushes the array that starts at `position`, and returns its end; or 0, if it has another form."""
        u, spelling = self.unpickler, self.spelling
        if not (head := spelling.head.match(self.data, position)) or self._unused_slots() < spelling.slots:
            return 0
        if not (tail := self._tail(head)) or not (form := self.forms.get(head[0] + tail[0]) or self._form(head, tail)):
            return 0
        u.stack.append(np.ndarray(*form, u.data, head.end()))
        u.slot += spelling.slots
        return tail.end()

    def dicts(self, position: int) -> bool:
        """Pushes the like dicts from `position` on as one Batch, or a few as themselves, if there are any."""
        u = self.unpickler
        columns, payloads, end = self._dict_at(position)
        if len(dict(columns)) != len(columns) or not columns:
            return False
        slots = 1 + self.spelling.slots * len(columns)
        most, count = min(MOST_ITEMS, self._unused_slots() // slots), 1
        if not most:
            return False
        while count < most and (following := self._dict_at(end))[0] == columns:
            payloads += following[1]
            count, end = count + 1, following[2]
        u.stack.extend(_as_dicts(columns, payloads) if count < LEAST_ITEMS else [_as_batch(columns, payloads)])
        u.position, u.slot = end, u.slot + count * slots
        return True

    def _dict_at(self, position: int) -> tuple[list[_Column], list[bytes], int]:
        """The columns, payloads and end of one dict; no columns if it has another form."""
        data, columns, payloads, head_at, recall = self.data, [], [], self.key_and_head.match, self.known.get
        if data[position : position + len(_OPEN)] != _OPEN:
            return [], [], position
        position, limit = position + len(_OPEN), position + MOST_DICT_BYTES
        while (head := head_at(data, position)) and (known := recall(head[0]) or self._learn(head)):
            column, size, tail = known
            end = head.end() + size
            position = end + len(tail)
            if position > limit or data[end:position] != tail:
                return [], [], position
            columns.append(column)
            payloads.append(data[end - size : end])
        return columns if data[position] == _CLOSE else [], payloads, position + 1

    def _learn(self, head: re.Match[bytes]) -> _Known | None:
        if not (tail := self._tail(head)) or not (form := self._form(head, tail)):
            return None
        (shape, dtype), name = form, self._recall(head["key"])
        if type(name) is not str or len(shape) != 1:
            return None
        if len(self.known) == MOST_KNOWN:
            self.known.clear()
        return self.known.setdefault(head[0], ((name, dtype), tail.start() - head.end(), tail[0]))

    def _tail(self, head: re.Match[bytes]) -> re.Match[bytes] | None:
        size = int.from_bytes(head["size"], "little")
        return self.spelling.tail.match(self.data, head.end() + size) if size <= MOST_DICT_BYTES else None

    def _form(self, head: re.Match[bytes], tail: re.Match[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]] | None:
        """The shape and type of the payload between them, if it is numbers in C order."""
        opcodes = head.groupdict() | tail.groupdict()
        shape = tuple(map(_argument, re.findall(_SIZE, opcodes["shape"], re.DOTALL)))
        function, dtype = self._recall(opcodes["function"]), self._recall(opcodes["dtype"])
        order = self._recall(opcodes["order"]) if "order" in opcodes else "C"
        if function is not self.function or not isinstance(dtype, np.dtype) or type(order) is not str or order != "C":
            return None
        if dtype.kind not in "biufc" or math.prod(shape) * dtype.itemsize != tail.start() - head.end():
            return None
        check_shape("an array", shape, dtype.itemsize, tail.start() - head.end())
        if len(self.forms) == MOST_KNOWN:
            self.forms.clear()
        return self.forms.setdefault(head[0] + tail[0], (shape, dtype))

    def _recall(self, opcode: bytes) -> Any:
        return self.unpickler.memo[_argument(opcode)]

    def _unused_slots(self) -> int:
        """How many memo slots from here on are never read. Nothing that the shortcut passes over is remembered."""
        u = self.unpickler
        if self.recalled is None:
            self.recalled = sorted({*range(256), *u.recalled, 1 << 62})
        return self.recalled[bisect.bisect_left(self.recalled, u.slot)] - u.slot


def _as_dicts(columns: list[_Column], payloads: list[bytes]) -> Iterator[dict[str, Any]]:
    for first in range(0, len(payloads), len(columns)):
        yield {name: np.frombuffer(payloads[place], dtype) for place, (name, dtype) in enumerate(columns, first)}


def _as_batch(columns: list[_Column], payloads: list[bytes]) -> Batch:
    values, lengths = {}, {}
    for place, (name, dtype) in enumerate(columns):
        column = payloads[place :: len(columns)]
        values[name] = np.frombuffer(b"".join(column), dtype)
        lengths[name] = np.fromiter(map(len, column), np.int64, len(column)) // dtype.itemsize
    return Batch(values, lengths)
