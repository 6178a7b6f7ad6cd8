"""Where a dataset's bytes lie: a Folder opens a shard, and that gives any range of its bytes, checked or not."""

import os
import weakref
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from .. import system
from ..dtypes import Array
from ..errors import Violation
from ..spec.header import data_start, open_listed
from ..spec.manifest import Shard
from ..spec.pages import PAGE, read_into
from ..spec.rules import locate

IO = Literal["mmap", "pread"]


class Readable(Protocol):
    """A shard, wherever it lies. Its data begins at `start`, and `read` checks no page."""

    entry: Shard
    path: str
    start: int

    def read(self, start: int, stop: int) -> Array: ...


class ShardFile:
    """A shard whose header agrees with the manifest. Its data begins at `start`. `mapped` is all its bytes, or None."""

    def __init__(self, root: Path, entry: Shard, path: str, start: int, mapped: Array | None) -> None:
        self._root, self.entry, self.path, self.start, self.mapped = root, entry, path, start, mapped
        self._c_path = np.frombuffer(os.fsencode(path) + b"\0", np.uint8)

    def read(self, start: int, stop: int) -> Array:
        """Some of the file's bytes: a view of its map, or else a copy."""
        if self.mapped is not None:
            return self.mapped[start:stop]
        out = np.empty(stop - start, np.uint8)
        with suppress(OSError), FileIO(self.path) as file:
            file.seek(start)
            if read_into(file, out.data) == len(out):
                return out
        with open_listed(self._root, self.entry):  # which usually has a better reason
            raise unreadable(self.path)

    def place(self, position: int) -> tuple[int, int]:
        """Where compiled code finds a byte: an address and 0, or else the position and the address of a C path."""
        return (position, self._c_path.ctypes.data) if self.mapped is None else (self.mapped.ctypes.data + position, 0)


_mapped: "weakref.WeakSet[ShardFile]" = weakref.WeakSet()


@dataclass(frozen=True)
class Folder:
    """A dataset on a file system. It keeps no descriptor."""

    root: Path
    io: IO

    def open(self, entry: Shard) -> ShardFile:
        with open_listed(self.root, entry) as file:
            return self.adopt(file, entry)

    def expect(self, entry: Shard) -> None:
        """Let the disk start on the header that `open` will read."""
        system.start_reading(locate(self.root, entry.path), PAGE)

    def adopt(self, file: FileIO, entry: Shard) -> ShardFile:
        """The shard in an open file, which it outlives."""
        start, mapped = data_start(file, entry), None
        if self.io == "mmap" and len(_mapped) < system.map_budget():
            with suppress(OSError):  # some file systems allow few maps, or none
                mapped = system.map_file(file, entry.size)
        shard = ShardFile(self.root, entry, str(file.name), start, mapped)
        if mapped is not None:
            _mapped.add(shard)
        return shard


def unreadable(path: str) -> Violation:
    return Violation("file-size", path, "could not be read: it has shrunk or vanished, or its file system failed.")
