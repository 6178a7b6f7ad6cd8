"""The state in which a pickle is read, and the steps that opcodes take. Only the caller's functions are called."""

import functools
import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ....format import ShardsetError
from .keys import fill

ALWAYS_REMEMBERED = 1 << 14  # Later slots of the memo are filled only if the pickle may read them.
SCAN_BYTES = 1 << 20
_PUTS = pickle.MEMOIZE + pickle.LONG_BINPUT
_NEWLINE = re.compile(b"\n")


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


class Machine:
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
