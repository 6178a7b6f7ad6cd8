"""Streams one column into shards: narrows integers, cuts at the size cap, and seals each file in the background."""

import math
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

import numpy as np

from ..commit.staging import SUFFIX, Stage, shard_label
from ..dtypes import CODES, Array, DType, bits, can_store, cast, holds, is_integer, narrowest
from ..errors import located
from ..spec.header import DATA_START, encode_header
from ..spec.manifest import Shard, Shards

SHARD_SIZE = 2**30
_PIECE_BYTES = 2**21
_WRITEBACK_BYTES = 2**24


class ColumnWriter:
    """Holds no descriptor between calls, so a dataset may have more fields than a process may have open files.

    `greatest` is a value that the column is known to reach, which saves starting it in too narrow a type.
    """

    def __init__(self, stage: Stage, folder: str, name: str, shard_size: int, greatest: int = 0) -> None:
        self._stage, self._folder, self._name, self._shard_size = stage, folder, name, shard_size
        self._low, self._high = 0, greatest
        self._sealing: list[Future[Shard]] = []
        self._file: Path | None = None
        self._stored: DType = np.dtype(np.uint8)
        self._row: tuple[int, ...] = ()
        self._count = self._unsynced = 0

    def write(self, array: Array, dtype: DType, row: tuple[int, ...] = ()) -> None:
        """Append whole rows, in C order, as values of `dtype`. `row` may only lose leading axes from call to call."""
        if not array.size:
            return
        self._row, row_size = row, math.prod(row)
        for piece in pieces(array, len(row)):
            if not can_store(piece.dtype.newbyteorder("="), dtype) and piece.dtype != dtype:
                with located(field=self._name):
                    piece = cast(piece, dtype)
            self._choose_type(piece, dtype)
            capacity = max(1, self._shard_size // (row_size * self._stored.itemsize)) * row_size
            while self._count + piece.size > capacity:
                piece, room = piece.reshape(-1, *row), max(0, capacity - self._count) // row_size
                self._append(piece[:room])
                self._seal()
                piece = piece[room:]
            self._append(piece)

    def finish(self) -> Shards:
        self._seal()
        return tuple(future.result() for future in self._sealing)

    def _choose_type(self, piece: Array, dtype: DType) -> None:
        stored = dtype
        if is_integer(dtype):
            self._low, self._high = min(self._low, int(piece.min())), max(self._high, int(piece.max()))
            keep = self._file and is_integer(self._stored) and holds(self._stored, self._low, self._high)
            stored = self._stored if keep else narrowest(self._low, self._high, dtype)
        if stored != self._stored:
            self._seal()
            self._stored = stored

    def _append(self, piece: Array) -> None:
        if not piece.size:
            return
        fresh, self._file = self._file is None, self._file or self._stage.scratch()
        with open(self._file, "wb" if fresh else "r+b") as file:
            file.seek(DATA_START + self._count * self._stored.itemsize)
            for block in _blocks(piece, self._stored):
                file.write(block.data)
            self._count += piece.size
            self._unsynced += piece.size * self._stored.itemsize
            if self._unsynced >= _WRITEBACK_BYTES:
                self._stage.start_writeback(self._file)
                self._unsynced = 0

    def _seal(self) -> None:
        if self._file is not None:
            shape = (self._count // math.prod(self._row), *self._row)
            label = shard_label(self._name, len(self._sealing))
            self._sealing.append(self._stage.background.submit(self._close, self._file, self._stored, shape, label))
            self._file, self._count = None, 0

    def _close(self, scratch: Path, stored: DType, shape: tuple[int, ...], label: str) -> Shard:
        with open(scratch, "r+b") as file:
            file.write(encode_header(stored, shape))
        path, size, sha256 = self._stage.seal(scratch, self._folder, label, SUFFIX)
        return Shard(path, CODES[stored], math.prod(shape), size, sha256)


def pieces(array: Array, row_rank: int) -> Iterator[Array]:
    """Views of whole rows that cover `array` in C order, each small enough to stay in the CPU's cache."""
    if array.nbytes <= _PIECE_BYTES or array.ndim == row_rank:
        yield array
    elif (step := _PIECE_BYTES * len(array) // array.nbytes) > 0:
        yield from (array[start : start + step] for start in range(0, len(array), step))
    else:
        for entry in array:
            yield from pieces(entry, row_rank)


def _blocks(piece: Array, stored: DType) -> Iterator[Array]:
    """The bytes of `piece` as `stored`, in C order. Even a single huge row is converted a little at a time."""
    for block in pieces(piece, 0):
        if stored.kind == "b":
            block = block.view(np.uint8) != 0  # numpy lets a bool be any byte
        yield np.ascontiguousarray(block, stored).reshape(-1).view(bits(stored))
