"""The containers that pickles come in: plain or compressed, and the zip and the older stream of `torch.save`."""

import pickle
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ....format import ShardsetError
from ..file_bytes import BLOCK_BYTES, COMPRESSED, content_blocks, decompressed, starts_with
from ..tree import LongList, Run, Tagged, Tree
from ..values import NUMBERS, NUMPY_NUMBERS
from ..zips import ZIP, Archive
from .small_arrays import SmallArrays
from .standins import NAMES, Storage
from .unpickler import Unpickler

PICKLE = tuple(pickle.PROTO + bytes([protocol]) for protocol in range(2, 6))
TORCH_STREAM = tuple(pickle.dumps(0x1950A86A20F9469CFC6C, protocol) for protocol in range(6))
_LIST_START = re.compile(rb"\x80.(\x95.{8})?\]", re.DOTALL)
_LIST_ENDS = pickle.APPENDS + pickle.STOP, pickle.APPEND + pickle.STOP


def load(path: Path) -> Any:
    """The object in any of the containers, all in memory."""
    return _load_zip(Archive(path), True, True) if starts_with(path, ZIP) else _load_whole(decompressed(path))


def open_pickle(path: Path, *, values: bool = True, checksums: bool = True) -> Tree:
    """Without `values`, large compressed arrays may read as zeros, which is quicker."""
    if starts_with(path, ZIP):
        archive = Archive(path)
        root, seekable = _load_zip(archive, values, checksums and values), not archive.deflated
    else:
        data, seekable = decompressed(path), not starts_with(path, *COMPRESSED)
        root = LongList(lambda start, stop: _runs(data)) if _is_long_list(data) else _load_whole(data)
    if type(root) is Tagged:
        return Tree(root.value, root.attributes, seekable)
    return Tree(root, seekable=seekable)


def starts_as_list_of_dicts(path: Path) -> bool:
    """Decompresses no more than the first block."""
    with path.open("rb") as file, closing(content_blocks(file)) as blocks:
        return _starts_with_dicts(next(blocks, b""))


def is_torch_zip(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(512)
    return head.startswith(ZIP) and b"/data.pkl" in head


def _starts_with_dicts(data: bytes | memoryview) -> bool:
    start = _LIST_START.match(data)
    return start is not None and re.match(rb"(\x94|q.)?\(?}", data[start.end() :], re.DOTALL) is not None


def _is_long_list(data: memoryview) -> bool:
    """A list of numbers is as good as an array, and so is read whole."""
    if not _LIST_START.match(data) or bytes(data[-2:]) not in _LIST_ENDS:
        return False
    if _starts_with_dicts(data):
        return True
    first = next(Unpickler(data, _PLAIN_NAMES).runs())[:1]
    return (NUMBERS | NUMPY_NUMBERS).isdisjoint(map(type, first))


def _runs(data: memoryview) -> Iterator[Run]:
    unpickler = _plain_unpickler(data)
    yield from unpickler.runs()
    _check_end(data, unpickler.position)


def _plain_unpickler(data: memoryview) -> Unpickler:
    unpickler = Unpickler(data, _PLAIN_NAMES)
    unpickler.shortcut = SmallArrays(unpickler)
    return unpickler


def _is_torch_stream(data: memoryview) -> bool:
    return bytes(data[:32]).startswith(TORCH_STREAM)


def _load_whole(data: memoryview) -> Any:
    if _is_torch_stream(data):
        return _load_stream(data)
    unpickler = _plain_unpickler(data)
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


def _load_zip(archive: Archive, values: bool, checksums: bool) -> Any:
    name = next((name for name in archive.members if name.rpartition("/")[2] == "data.pkl"), None)
    if name is None:
        raise ShardsetError("it is a zip archive without a data.pkl, so torch.save did not write it.")
    root = name.removesuffix("data.pkl")
    if root + "byteorder" in archive.members and bytes(archive.read(root + "byteorder")) != b"little":
        raise ShardsetError("it was saved on a big-endian machine. Load it with torch here and save it again.")
    storages: dict[str, memoryview] = {}

    def storage(identity: Any) -> Storage:
        key, dtype, size = _storage_id(identity)
        member = archive.members.get(f"{root}data/{key}")
        if member is None or member.file_size != size:
            raise ShardsetError(f"its storage {key[:20]!r} of {size:,} bytes is missing or has another size.")
        if key not in storages:
            skip = member.compress_type and not values and size > BLOCK_BYTES
            storages[key] = np.zeros(size, np.uint8).data if skip else archive.read(member.filename, checksums)
        return Storage(storages[key], dtype)

    return Unpickler(archive.read(name), NAMES, persistent=storage).load()
