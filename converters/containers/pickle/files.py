"""The containers that pickles come in: plain or compressed, and the zip and the older stream of `torch.save`."""

import pickle
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from ....format import ShardsetError
from ...limits import check_expansion
from ..file_bytes import decompressed, mapped, spilled, starts_with
from .array_dicts import ArrayDicts
from .standins import NAMES, Storage
from .unpickler import Unpickler

ZIP = b"PK\x03\x04"
PICKLE = tuple(pickle.PROTO + bytes([protocol]) for protocol in range(2, 6))
TORCH_STREAM = tuple(pickle.dumps(0x1950A86A20F9469CFC6C, protocol) for protocol in range(2, 6))


def load(path: Path, *, values: bool = True, checksums: bool = True) -> Any:
    """The object in any of the containers. Without `values`, large arrays may read as zeros, which is quicker."""
    if starts_with(path, ZIP):
        return _load_zip(path, values, checksums and values)
    return _load_whole(decompressed(path))


def load_in_runs(path: Path, *, values: bool = True, checksums: bool = True) -> Iterator[Any]:
    """As `load`, once; but a pickled list comes as several shorter ones, so that it is never all in memory.

    In those, a Batch may stand for several dicts.
    """
    if starts_with(path, ZIP):
        yield load(path, values=values, checksums=checksums)
        return
    data = decompressed(path)
    unpickler = Unpickler(data, _PLAIN_NAMES)
    if _is_torch_stream(data) or not unpickler.holds_list():
        yield _load_whole(data)
        return
    unpickler.shortcut = ArrayDicts(unpickler)
    yield from unpickler.runs()
    _check_end(data, unpickler.position)


def is_torch_zip(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(512)
    return head.startswith(ZIP) and b"/data.pkl" in head


def is_deflated(path: Path) -> bool:
    return starts_with(path, ZIP) and any(member.compress_type for member in _members(path).values())


def _is_torch_stream(data: memoryview) -> bool:
    return bytes(data[:32]).startswith(TORCH_STREAM)


def _load_whole(data: memoryview) -> Any:
    if _is_torch_stream(data):
        return _load_stream(data)
    unpickler = Unpickler(data, _PLAIN_NAMES)
    value = unpickler.load()
    _check_end(data, unpickler.position)
    return value


def _check_end(data: memoryview, end: int) -> None:
    if end > len(data):
        raise ShardsetError(f"the data is cut short: it has {len(data):,} of {end:,} bytes.")
    if end < len(data):
        raise ShardsetError(
            f"{len(data) - end:,} bytes follow the end of the pickle. "
            "The file is damaged, or holds several pickles end to end; save them as one list."
        )


def _storage_id(identity: Any) -> tuple[str, np.dtype[Any], int]:
    """The key, type and size in bytes that a tensor gives for its storage."""
    _, dtype, key, _, count, *view = identity
    if not (isinstance(dtype, np.dtype) and type(key) is str and type(count) is int and count >= 0) or any(view):
        raise ValueError
    return key, dtype, count * dtype.itemsize


def _load_stream(data: memoryview) -> Any:
    """The format before torch 1.6: three pickles of preamble, the object, its storages' keys, then their bytes."""
    sizes: dict[str, int] = {}
    starts: dict[str, int] = {}

    def storage(identity: Any) -> Storage:
        key, dtype, size = _storage_id(identity)
        if sizes.setdefault(key, size) != size:
            raise ValueError
        start = starts.get(key, 0)
        if size > len(data):
            _check_end(data, size)
        return Storage(data[start : start + size], dtype)

    def load_at(position: int) -> tuple[Any, int]:
        unpickler = Unpickler(data, NAMES, position, storage)
        return unpickler.load(), unpickler.position

    object_start = 0
    for _ in range(3):
        _, object_start = load_at(object_start)
    # Only the object tells how large each storage is, so it is read once to place them and once to use them.
    keys, position = load_at(load_at(object_start)[1])
    if type(keys) is not list or any(type(key) is not str for key in keys) or sorted(keys) != sorted(sizes):
        raise ShardsetError("its list of storages is damaged.")
    for key in keys:
        starts[key] = position + 8
        position += 8 + sizes[key]
    _check_end(data, position)
    return load_at(object_start)[0]


# A tensor in a plain pickle carries its storage as a stream. That is read with NAMES alone, so it can't nest.
_PLAIN_NAMES = {**NAMES, "torch.storage._load_from_bytes": lambda blob: _load_stream(memoryview(blob).cast("B"))}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError, RuntimeError, ValueError)


def _members(path: Path) -> dict[str, zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {member.filename: member for member in archive.infolist()}
    except _ZIP_ERRORS as error:
        raise ShardsetError(f"the zip archive is damaged or cut short ({error}).") from None


def _load_zip(path: Path, values: bool, checksums: bool) -> Any:
    members, data = _members(path), mapped(path)
    name = next((name for name in members if name.rpartition("/")[2] == "data.pkl"), None)
    if name is None:
        raise ShardsetError("it is a zip archive without a data.pkl, so torch.save did not write it.")
    root = name.removesuffix("data.pkl")
    if root + "byteorder" in members and bytes(_record(path, data, members[root + "byteorder"], True)) != b"little":
        raise ShardsetError("it was saved on a big-endian machine. Load it with torch here and save it again.")
    storages: dict[str, memoryview] = {}

    def storage(identity: Any) -> Storage:
        key, dtype, size = _storage_id(identity)
        member = members.get(f"{root}data/{key}")
        if member is None or member.file_size != size:
            raise ShardsetError(f"its storage {key[:20]!r} of {size:,} bytes is missing or has another size.")
        check_expansion("a storage", size, len(data))
        if key not in storages:
            skip = member.compress_type and not values and size > 1 << 20
            storages[key] = np.zeros(size, np.uint8).data if skip else _record(path, data, member, checksums)
        return Storage(storages[key], dtype)

    return Unpickler(_record(path, data, members[name], True), NAMES, persistent=storage).load()


def _record(path: Path, data: memoryview, member: zipfile.ZipInfo, checksum: bool) -> memoryview:
    try:
        if member.compress_type == zipfile.ZIP_DEFLATED:
            with zipfile.ZipFile(path) as archive:
                record = spilled(archive.open(member), len(data))
        else:
            magic, name_size, extra_size = struct.unpack_from("<4s22xHH", data, member.header_offset)
            if magic != ZIP or member.compress_type:
                raise ValueError("it is neither stored nor deflated")
            start = member.header_offset + 30 + name_size + extra_size
            record = data[start : start + member.file_size]
            # torch writes a CRC of 0 when it is told not to compute them.
            if checksum and member.CRC and zlib_ng.crc32(record) != member.CRC:
                raise ValueError("its CRC differs")
        if len(record) != member.file_size:
            raise ValueError("it is cut short")
    except _ZIP_ERRORS as error:
        raise ShardsetError(f"the zip record {member.filename!r} is damaged: {error}.") from None
    return record
