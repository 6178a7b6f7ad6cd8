"""`<prefix>.bin` with `<prefix>.idx`: Megatron's indexed dataset, with one sequence to an item."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...format import ShardsetError
from ...format.dtypes import Array, DType
from ..containers.file_bytes import mapped, starts_with
from ..names import series
from ..source import Batch, Piece, Source, reading

FIELD = "sequence"
MAGIC = b"MMIDIDX\x00\x00"
HEADER = struct.Struct("<9sQBQQ")  # magic, version, type, sequences, document boundaries
DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
STEP = 1 << 18


class Megatron(Source):
    kind = "megatron"
    only_copies = True

    def claims(self, path: Path) -> bool:
        if path.suffix == ".idx":
            return starts_with(path, MAGIC) and not path.with_suffix(".bin").exists()
        return path.suffix == ".bin" and path.with_suffix(".idx").exists()

    def companions(self, path: Path) -> list[Path]:
        return [path.with_suffix(".idx")] if path.suffix == ".bin" else []

    def dataset(self, path: Path) -> Path:
        return series(path)

    def inspect(self, path: Path) -> Piece:
        if path.suffix == ".idx":
            raise ShardsetError(f"there is no {path.stem}.bin beside it.")
        index = _read_index(path.with_suffix(".idx"))
        size, needed = path.stat().st_size, int(index.lengths.sum(dtype=np.int64)) * index.dtype.itemsize
        if size != needed:
            raise ShardsetError(f"it has {size:,} bytes, but its index describes {needed:,}. Write both files again.")
        return Piece(path, len(index.lengths), fields=list(index.batch(mapped(path), 0, 0).values))

    def read(self, piece: Piece) -> Iterator[Batch]:
        index, data = _read_index(piece.path.with_suffix(".idx")), mapped(piece.path)
        items = range(len(index.lengths))[piece.start : piece.stop]
        for start in items[::STEP]:
            yield index.batch(data, start, min(start + STEP, items.stop))


@dataclass(frozen=True)
class _Index:
    dtype: DType
    lengths: Array
    pointers: Array
    documents: Array | None
    """The first sequence of each document, unless each is just one sequence."""
    modes: Array | None

    def batch(self, data: memoryview, start: int, stop: int) -> Batch:
        lengths = self.lengths[start:stop].astype(np.int64)
        first = int(self.pointers[start]) if 0 < start < stop else 0
        ends = first + lengths.cumsum() * self.dtype.itemsize
        following = self.pointers[start + 1 : stop + 1]
        if (lengths < 0).any() or (following != ends[: len(following)]).any():
            raise ShardsetError(f"its index is damaged: sequences {start:,} to {stop:,} don't lie end to end.")
        values = {FIELD: np.frombuffer(data[first:], self.dtype, lengths.sum())}
        if self.documents is not None:
            values["meta/document"] = np.searchsorted(self.documents, np.arange(start, stop), "right") - 1
        if self.modes is not None:
            values["meta/mode"] = self.modes[start:stop]
        return Batch(values, {FIELD: lengths})


def _read_index(path: Path) -> _Index:
    with reading(path):
        data = mapped(path)
        magic, version, code, count, boundaries = HEADER.unpack(bytes(data[: HEADER.size]).ljust(HEADER.size))
        if (magic, version) != (MAGIC, 1) or code not in DTYPES:
            raise ShardsetError("it is not a Megatron index of version 1.")
        end = HEADER.size + 12 * count + 8 * boundaries
        if len(data) not in (end, end + count):
            raise ShardsetError(f"it has {len(data):,} bytes, but {count:,} sequences need {end:,}.")
        lengths = np.frombuffer(data, "<i4", count, HEADER.size)
        pointers = np.frombuffer(data, "<i8", count, HEADER.size + 4 * count)
        documents = np.frombuffer(data, "<i8", boundaries, HEADER.size + 12 * count)
        # Neighbours are compared in steps, so that memory does not grow with the index.
        steps = (np.diff(documents[start : start + STEP + 1]) for start in range(0, boundaries - 1, STEP))
        least = min((step.min() for step in steps), default=1)
        if least < 0 or documents[:1].any() or pointers[:1].any() or (documents[-1:] > count).any():
            raise ShardsetError("its documents or offsets are out of order.")
        single = least == 1 and boundaries == count + 1
        modes = np.frombuffer(data[end:], "i1") if len(data) > end else None
        return _Index(np.dtype(DTYPES[code]), lengths, pointers, None if single else documents, modes)
