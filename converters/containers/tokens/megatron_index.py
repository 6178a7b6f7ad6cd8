"""The .idx of Megatron and of fairseq, which says where each sequence lies in the .bin beside it."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....format import ShardsetError
from ....format.dtypes import Array, DType
from ....format.errors import located, os_errors
from ..file_bytes import mapped

MAGIC = b"MMIDIDX\x00\x00"
OLD_MAGIC = b"TNTIDX\x00\x00"
HEADER = struct.Struct("<9sQBQ")  # magic, version, type, sequences; Megatron adds the number of document boundaries
DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
FAIRSEQ_DTYPES = DTYPES | {6: "<f4", 7: "<f8", 9: "<u4", 10: "<u8"}
STEP = 1 << 18


@dataclass(frozen=True)
class MegatronIndex:
    dtype: DType
    lengths: Array
    pointers: Array
    documents: Array | None
    """The first sequence of each document, unless each is just one sequence."""
    modes: Array | None

    def sequences(self, data: memoryview, start: int, stop: int) -> tuple[Array, Array]:
        """The tokens and the lengths of a run of sequences, from the bytes of the .bin."""
        lengths = self.lengths[start:stop].astype(np.int64)
        first = int(self.pointers[start]) if 0 < start < stop else 0
        ends = first + lengths.cumsum() * self.dtype.itemsize
        following = self.pointers[start + 1 : stop + 1]
        if (lengths < 0).any() or (following != ends[: len(following)]).any():
            raise ShardsetError(f"its index is damaged: sequences {start:,} to {stop:,} don't lie end to end.")
        return np.frombuffer(data[first:], self.dtype, lengths.sum()), lengths


def read_index(path: Path) -> MegatronIndex:
    with located(path), os_errors(path, "read it"):
        data = mapped(path)
        if data[: len(OLD_MAGIC)] == OLD_MAGIC:
            raise ShardsetError("it is fairseq's lazy or cached index. Binarize again with --dataset-impl mmap.")
        magic, version, code, count = HEADER.unpack(bytes(data[: HEADER.size]).ljust(HEADER.size))
        is_fairseq = len(data) == HEADER.size + 12 * count
        dtypes = FAIRSEQ_DTYPES if is_fairseq else DTYPES
        if (magic, version) != (MAGIC, 1) or code not in dtypes:
            raise ShardsetError("it is not a Megatron index of version 1.")
        start = HEADER.size if is_fairseq else HEADER.size + 8
        boundaries = int.from_bytes(data[HEADER.size : start], "little")
        end = start + 12 * count + 8 * boundaries
        if len(data) not in (end, end + count):
            raise ShardsetError(f"it has {len(data):,} bytes, but {count:,} sequences need {end:,}.")
        lengths = np.frombuffer(data, "<i4", count, start)
        pointers = np.frombuffer(data, "<i8", count, start + 4 * count)
        documents = np.frombuffer(data, "<i8", boundaries, start + 12 * count)
        # Neighbours are compared in steps, so that memory does not grow with the index.
        steps = (np.diff(documents[first : first + STEP + 1]) for first in range(0, boundaries - 1, STEP))
        least = min((step.min() for step in steps), default=1)
        if least < 0 or documents[:1].any() or pointers[:1].any() or (documents[-1:] > count).any():
            raise ShardsetError("its documents or offsets are out of order.")
        single = is_fairseq or (least == 1 and boundaries == count + 1)
        modes = np.frombuffer(data[end:], "i1") if len(data) > end else None
        return MegatronIndex(np.dtype(dtypes[code]), lengths, pointers, None if single else documents, modes)
