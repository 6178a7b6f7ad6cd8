"""Reads pickles as data. Nothing is imported, and only the caller's own functions can be called.

The standard unpickler copies every payload, keeps every object until the end, and allocates whatever a damaged memo
index asks for. This one leaves payloads in the mapped file and hands a long list over piece by piece.
"""

import pickle
import pickletools
import struct
from collections.abc import Iterator
from typing import Any

from ....format import ShardsetError
from . import machine
from .opcodes import STEPS

_BINGET, _MEMOIZE, _MARK, _BININT1, _BININT2 = (
    pickle.BINGET + pickle.MEMOIZE + pickle.MARK + pickle.BININT1 + pickle.BININT2
)


class Unpickler(machine.Machine):
    """Runs the opcodes."""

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
                    is_long = self.slot >= machine.ALWAYS_REMEMBERED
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
                elif step := STEPS.get(code):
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
