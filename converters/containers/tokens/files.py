"""Maps a file of bare tokens. Whatever the file says about itself outranks the type that the caller gives."""

import struct
from pathlib import Path

import numpy as np

from ....format import ShardsetError, UsageError
from ....format.dtypes import Array, DType
from ..file_bytes import mapped, starts_with
from ..npy import NPY, load_npy
from ..opening import container_of
from .megatron_index import DTYPES

# llm.c and modded-nanogpt put 256 int32 before the tokens: a magic number, a version and the count.
_LLM_C_TYPES = {struct.pack("<ii", 20240520, 1): "<u2", struct.pack("<ii", 20240801, 7): "<u4"}
_LLM_C_BYTES = 1024
_LLM_C_MAGICS = tuple(struct.pack("<i", magic) for magic in (20240326, 20240328, 20240520, 20240522, 20240801))
_PACKED = struct.Struct("<7sQBQ")  # lit-gpt's magic, version, type and count
_PACKED_MAGIC = b"LITPKDS"
_PACKED_TYPES = DTYPES | {6: "<f4", 7: "<f8"}


def load_tokens(path: Path, dtype: DType | None) -> Array:
    data = mapped(path)
    if (tokens := _described(path, data)) is not None:
        if dtype is not None and dtype != tokens.dtype.newbyteorder("="):
            raise ShardsetError(
                f"its header says {tokens.size:,} tokens of {tokens.dtype.name}, not {dtype.name}. "
                "Leave out --dtype; to change the type, use --cast."
            )
        return tokens
    if dtype is None:
        raise UsageError("raw tokens don't say their type, and it is never guessed. Give it: --dtype uint16, say.")
    if len(data) % dtype.itemsize:
        raise ShardsetError(f"its {len(data):,} bytes are no whole number of {dtype.name}. Check --dtype.")
    return np.frombuffer(data, dtype)


def _described(path: Path, data: memoryview) -> Array | None:
    """The tokens, if the file has a header. One that describes anything else is an error."""
    head = bytes(data[: _PACKED.size]).ljust(_PACKED.size, b"\0")
    if head[:8] in _LLM_C_TYPES:
        return _counted(data[_LLM_C_BYTES:], _LLM_C_TYPES[head[:8]], int.from_bytes(head[8:12], "little"))
    magic, version, code, count = _PACKED.unpack(head)
    if (magic, version) == (_PACKED_MAGIC, 1) and code in _PACKED_TYPES:
        return _counted(data[_PACKED.size :], _PACKED_TYPES[code], count)
    if starts_with(path, NPY):
        return load_npy(path)
    if head.startswith((_PACKED_MAGIC, *_LLM_C_MAGICS)) or _has_table_of_samples(data):
        raise ShardsetError(
            "it starts with a header of llm.c, lit-gpt, LitData or MDS that is not one of plain tokens."
        )
    if container := container_of(path):
        raise ShardsetError(f"it is {container}, not bare tokens. Leave out --dtype, and give it its usual suffix.")
    return None


def _counted(data: memoryview, code: str, count: int) -> Array:
    dtype = np.dtype(code)
    if count * dtype.itemsize != len(data):
        raise ShardsetError(
            f"its header says {count:,} tokens of {dtype.name}, but {len(data):,} bytes follow. Write it again."
        )
    return np.frombuffer(data, dtype)


def _has_table_of_samples(data: memoryview) -> bool:
    """A count, and that many offsets plus one: the first is the end of the table, and the last that of the file."""
    end = 4 * (int.from_bytes(data[:4], "little") + 2)
    first, last = (int.from_bytes(data[place : place + 4], "little") for place in (4, end - 4))
    return first == end and last == len(data)
