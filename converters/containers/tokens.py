"""Maps a file of bare tokens."""

import struct
from pathlib import Path

import numpy as np

from ...format import ShardsetError
from ...format.dtypes import Array, DType
from .file_bytes import mapped, starts_with

# llm.c and modded-nanogpt put 256 int32 before the tokens: a magic number, a version and the count.
HEADER_MAGICS = struct.pack("<ii", 20240520, 1), struct.pack("<ii", 20240801, 7)
HEADER_BYTES = 1024


def load_tokens(path: Path, dtype: DType) -> Array:
    data = mapped(path)
    if starts_with(path, *HEADER_MAGICS):
        count, data = int.from_bytes(data[8:12], "little"), data[HEADER_BYTES:]
        if count * dtype.itemsize != len(data):
            raise ShardsetError(
                f"its header says {count:,} tokens, but {len(data):,} bytes follow. "
                f"It is cut short, or its type is not {dtype.name}."
            )
    if len(data) % dtype.itemsize:
        raise ShardsetError(f"its {len(data):,} bytes are no whole number of {dtype.name}. Check --dtype.")
    return np.frombuffer(data, dtype)
