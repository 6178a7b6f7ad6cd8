"""Maps the tensors of a .safetensors file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from ...format import ShardsetError
from ...format.dtypes import DTYPES, Array
from ..limits import check_fields, check_shape
from .file_bytes import mapped
from .tree import Tree


def is_safetensors(path: Path) -> bool:
    """It has no magic number, but starts with the size of a JSON object."""
    data = mapped(path)
    end = 8 + int.from_bytes(data[:8], "little")
    return end <= len(data) and bytes(data[8:10]) == b'{"' and b'"data_offsets"' in bytes(data[: min(end, 1 << 20)])


def open_safetensors(path: Path) -> Tree:
    # The official package checks the file, but it copies every tensor, and its numpy side has no bf16.
    try:
        with safetensors.safe_open(path, "numpy"):
            data = mapped(path)
    except safetensors.SafetensorError as error:
        raise ShardsetError(f"it is damaged or cut short ({error}).") from None
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(bytes(data[8:start]))
    metadata = header.pop("__metadata__", None) or {}
    check_fields(len(header))
    return Tree({name: _tensor(name, header[name], data[start:]) for name in sorted(header)}, metadata)


def _tensor(name: str, entry: dict[str, Any], data: memoryview) -> Array:
    if entry["dtype"] not in DTYPES:
        raise ShardsetError(f"{name!r} has the type {entry['dtype']}, which can't be stored.")
    dtype, (start, stop) = DTYPES[entry["dtype"]], entry["data_offsets"]
    check_shape(repr(name), entry["shape"], dtype.itemsize, stop - start)
    return np.frombuffer(data[start:stop], dtype).reshape(entry["shape"])
