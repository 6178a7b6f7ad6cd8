"""A shortcut through the commonest long pickle: a list of dicts of small 1-D arrays, in protocol 5.

Such a dict is 50 opcodes, but differs from the last only in its payloads and their sizes. So the bytes around a payload
are interpreted once and then recognised, and the payloads go straight into columns. Anything else, down to a frame that
ends inside a dict, is left to the unpickler.
"""

import bisect
import re
from typing import Any, NamedTuple

import numpy as np

from ...batch import Batch
from .standins import from_buffer
from .unpickler import Unpickler

MOST_ITEMS = 1000
MOST_KNOWN = 1 << 16
MOST_DICT_BYTES = 1 << 15
_GET = rb"(h.|j.{4})"  # BINGET or LONG_BINGET
_OPEN, _CLOSE = b"}\x94(", ord("u")  # EMPTY_DICT MEMOIZE MARK, and SETITEMS
# key, function, MARK BYTEARRAY8 size; and after the payload: MEMOIZE dtype (length,) MEMOIZE order TUPLE .. REDUCE ..
_HEAD = re.compile(_GET + _GET + rb"\(\x96(.{8})", re.DOTALL)
_TAIL = re.compile(rb"\x94" + _GET + rb"(K.|M..)\x85\x94" + _GET + rb"t\x94R\x94", re.DOTALL)
_SLOTS_PER_ARRAY = 4


class _Known(NamedTuple):
    """What follows one particular head."""

    column: tuple[str, np.dtype[Any]]
    size: int
    tail: bytes


class ArrayDicts:
    def __init__(self, unpickler: Unpickler) -> None:
        self.unpickler = unpickler
        self.known: dict[bytes, _Known] = {}
        self.recalled: list[int] | None = None

    def __call__(self, position: int) -> bool:
        """Pushes the like dicts from `position` on as one Batch, if there are any."""
        u = self.unpickler
        columns, payloads, end = self._dict_at(position)
        if len(dict(columns)) != len(columns) or not columns:
            return False
        slots = 1 + _SLOTS_PER_ARRAY * len(columns)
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
            lengths[name] = np.fromiter(map(len, column), np.int64, count) // dtype.itemsize
        u.stack.append(Batch(values, lengths))
        u.position, u.slot = end, u.slot + count * slots
        return True

    def _dict_at(self, position: int) -> tuple[list[tuple[str, np.dtype[Any]]], list[bytes], int]:
        """The columns, payloads and end of one dict; no columns if it has another form."""
        data: Any = self.unpickler.data.obj  # Slices of the map itself are bytes, which compare faster than views.
        columns, payloads = [], []
        if data[position : position + len(_OPEN)] != _OPEN:
            return [], [], position
        position, limit = position + len(_OPEN), position + MOST_DICT_BYTES
        while (head := _HEAD.match(data, position)) and (known := self.known.get(head[0]) or self._learn(head)):
            column, size, tail = known
            end = head.end() + size
            position = end + len(tail)
            if position > limit or data[end:position] != tail:
                return [], [], position
            columns.append(column)
            payloads.append(data[end - size : end])
        return columns if data[position] == _CLOSE else [], payloads, position + 1

    def _learn(self, head: re.Match[bytes]) -> _Known | None:
        size, memo = int.from_bytes(head[3], "little"), self.unpickler.memo
        if size > MOST_DICT_BYTES or not (tail := _TAIL.match(self.unpickler.data, head.end() + size)):
            return None
        length, *slots = (int.from_bytes(opcode[1:], "little") for opcode in (tail[2], head[1], head[2], tail[1]))
        name, function, dtype = (memo[slot] for slot in slots)
        if type(name) is not str or function is not from_buffer or not isinstance(dtype, np.dtype):
            return None
        if dtype.kind in "SU" or length * dtype.itemsize != size:
            return None
        if len(self.known) == MOST_KNOWN:
            self.known.clear()
        return self.known.setdefault(head[0], _Known((name, dtype), size, bytes(tail[0])))

    def _unused_slots(self) -> int:
        """How many memo slots from here on are never read. Nothing that the shortcut passes over is remembered."""
        u = self.unpickler
        if self.recalled is None:
            self.recalled = sorted({*range(256), *u.recalled, 1 << 62})
        return self.recalled[bisect.bisect_left(self.recalled, u.slot)] - u.slot
