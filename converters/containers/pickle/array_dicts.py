"""A shortcut through the commonest long pickle: a list of dicts of small 1-D arrays, in protocol 4 or 5.

Such a dict is 50 opcodes, but differs from the last only in its payloads and their sizes. So the bytes around a payload
are interpreted once and then recognised, and the payloads go straight into columns. Anything else, down to a frame that
ends inside a dict, is left to the unpickler.
"""

import bisect
import re
from typing import Any, NamedTuple

import numpy as np

from ...batch import Batch
from .standins import from_buffer, reconstruct
from .unpickler import Unpickler

MOST_ITEMS = 1000
MOST_KNOWN = 1 << 16
MOST_DICT_BYTES = 1 << 15
_OPEN, _CLOSE = b"}\x94(", ord("u")  # EMPTY_DICT MEMOIZE MARK, and SETITEMS
_LENGTH = rb"(?P<length>K.|M..)\x85\x94"  # BININT1 or BININT2, TUPLE1, MEMOIZE


def _get(name: bytes) -> bytes:
    """BINGET or LONG_BINGET."""
    return rb"(?P<%s>h.|j.{4})" % name


class _Spelling(NamedTuple):
    """How one protocol writes a key and its array: what precedes and follows the payload, and the slots they fill."""

    head: re.Pattern[bytes]
    tail: re.Pattern[bytes]
    function: Any
    slots: int


_START = _get(b"key") + _get(b"function")
_SPELLINGS = {
    # _frombuffer(payload, dtype, (length,), order)
    5: _Spelling(
        re.compile(_START + rb"\(\x96(?P<size>.{8})", re.DOTALL),
        re.compile(rb"\x94" + _get(b"dtype") + _LENGTH + _get(b"order") + rb"t\x94R\x94", re.DOTALL),
        from_buffer,
        4,
    ),
    # _reconstruct(ndarray, (0,), code), and then the state (1, (length,), dtype, False, payload)
    4: _Spelling(
        re.compile(
            _START
            + (_get(b"type") + rb"K\x00\x85\x94" + _get(b"code") + rb"\x87\x94R\x94")
            + (rb"\(K\x01" + _LENGTH + _get(b"dtype") + rb"\x89[BC](?P<size>(?<=C).|(?<=B).{4})"),
            re.DOTALL,
        ),
        re.compile(rb"\x94t\x94b"),
        reconstruct,
        6,
    ),
}


_Known = tuple[tuple[str, np.dtype[Any]], int, bytes]
"""What follows one particular head: its column's name and type, the payload's size, and the tail."""


class ArrayDicts:
    def __init__(self, unpickler: Unpickler) -> None:
        self.unpickler = unpickler
        self.spelling = _SPELLINGS[5 if unpickler.data[1] == 5 else 4]
        self.known: dict[bytes, _Known] = {}
        self.recalled: list[int] | None = None

    def __call__(self, position: int) -> bool:
        """Pushes the like dicts from `position` on as one Batch, or a single one as itself, if there are any."""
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
        values, lengths = {}, {}
        for place, (name, dtype) in enumerate(columns):
            column = payloads[place :: len(columns)]
            values[name] = np.frombuffer(b"".join(column), dtype)
            if count > 1:
                lengths[name] = np.fromiter(map(len, column), np.int64, count) // dtype.itemsize
        u.stack.append(Batch(values, lengths) if count > 1 else values)
        u.position, u.slot = end, u.slot + count * slots
        return True

    def _dict_at(self, position: int) -> tuple[list[tuple[str, np.dtype[Any]]], list[bytes], int]:
        """The columns, payloads and end of one dict; no columns if it has another form."""
        data: Any = self.unpickler.data.obj  # Slices of the map itself are bytes, which compare faster than views.
        columns, payloads, head_at, recall = [], [], self.spelling.head.match, self.known.get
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
        size, memo = int.from_bytes(head["size"], "little"), self.unpickler.memo
        if size > MOST_DICT_BYTES or not (tail := self.spelling.tail.match(self.unpickler.data, head.end() + size)):
            return None
        opcodes = head.groupdict() | tail.groupdict()
        length, *slots = (
            int.from_bytes(opcodes[part][1:], "little") for part in ("length", "key", "function", "dtype")
        )
        name, function, dtype = (memo[slot] for slot in slots)
        if type(name) is not str or function is not self.spelling.function or not isinstance(dtype, np.dtype):
            return None
        if dtype.kind not in "biufc" or length * dtype.itemsize != size:
            return None
        if len(self.known) == MOST_KNOWN:
            self.known.clear()
        return self.known.setdefault(head[0], ((name, dtype), size, bytes(tail[0])))

    def _unused_slots(self) -> int:
        """How many memo slots from here on are never read. Nothing that the shortcut passes over is remembered."""
        u = self.unpickler
        if self.recalled is None:
            self.recalled = sorted({*range(256), *u.recalled, 1 << 62})
        return self.recalled[bisect.bisect_left(self.recalled, u.slot)] - u.slot
