"""Reads the numbered groups of one HDF5 file, and nothing outside that file.

It uses h5py's low-level calls, which are several times faster on small datasets.
"""

import math
import re
import struct
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5s, h5t

from ...format import ShardsetError
from ...format.errors import BadValue
from ..limits import check_depth, check_fields, check_shape
from .file_bytes import mapped, scratch
from .values import as_metadata, plain

METADATA_CACHE_BYTES = 1 << 20
_NUMBER = re.compile(rb"0|[1-9][0-9]{0,17}")
_STRING = struct.Struct("<IQI")  # length, address of its heap, number there
_HEAP_ENTRY = struct.Struct("<H6xQ")  # number, size


class Hdf5File:
    def __init__(self, path: Path) -> None:
        self.data = mapped(path)
        self.file = h5py.File(path, "r", locking=False)
        self.root = h5g.open(self.file.id, b"/")
        self.types: dict[str, tuple[Any, np.dtype[Any] | None]] = {}
        self.heap_sizes: dict[int, int] = {}
        self.links_followed = 0
        # Left alone, the cache grows to hundreds of megabytes on a file of small datasets.
        cache = self.file.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = METADATA_CACHE_BYTES
        self.file.id.set_mdc_config(cache)

    def __enter__(self) -> "Hdf5File":
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()

    def count_items(self) -> tuple[int, int]:
        """How many groups there are, and one more than their greatest number."""
        present = count = 0

        def visit(name: bytes) -> bytes | None:
            nonlocal present, count
            if not _NUMBER.fullmatch(name):
                return name
            present, count = present + 1, max(count, int(name) + 1)
            return None

        if stray := self.root.links.iterate(visit)[0]:
            raise ShardsetError(
                f"its top level holds {stray.decode(errors='replace')!r}, but items must be groups named 0, 1, 2 "
                "and so on. Other layouts need a source of your own."
            )
        return present, count

    def attributes(self) -> dict[str, Any]:
        return {key: as_metadata(_decoded(value)) for key, value in self.file.attrs.items()}

    def item(self, number: int) -> dict[str, Any]:
        """The item's datasets by their path in its group, and any attributes as `meta/<path>@<name>`."""
        name, fields = b"%d" % number, dict[str, Any]()
        if self.root.links.exists(name):
            self.links_followed = 0
            try:
                self._collect(self.root, name, "", 0, fields)
            except ShardsetError as error:
                raise BadValue(error.problem, item=number) from None
        return fields

    def _collect(self, parent: Any, link: bytes, name: str, depth: int, fields: dict[str, Any]) -> None:
        self.links_followed += 1
        check_fields(self.links_followed - 1)
        check_depth(depth)
        if parent.links.get_info(link).type != h5l.TYPE_HARD:
            raise ShardsetError(
                f"{name or link.decode()!r} is a link to {parent.links.get_val(link)!r}, which was not followed. "
                "Copy the data into the item."
            )
        node = h5o.open(parent, link)
        if isinstance(node, h5g.GroupID):
            children: list[bytes] = []
            node.links.iterate(children.append)
            for child in children:
                self._collect(node, child, f"{name}/{child.decode()}".lstrip("/"), depth + 1, fields)
        elif isinstance(node, h5d.DatasetID) and name:
            fields[name] = self._read(node, name)
        else:
            raise ShardsetError(f"{name or link.decode()!r} is not a group of datasets.")
        if h5a.get_num_attrs(node):
            attributes = h5py.AttributeManager(h5py.HLObject(node)).items()
            fields.update({f"meta/{name}@{key}": plain(_decoded(value)) for key, value in attributes})

    def _read(self, dataset: Any, name: str) -> Any:
        offset = dataset.get_offset()
        if offset is None:
            _check_internal(dataset, name)
        shape, stored = dataset.get_space().get_simple_extent_dims(), dataset.get_storage_size()
        if shape is None:  # h5py.Empty: a type, and no value.
            return None
        dtype = self._plain_dtype(dataset.get_type(), name)
        if offset is not None and dtype is not None and stored == math.prod(shape) * dtype.itemsize > 0:
            return np.frombuffer(self.data[offset : offset + stored], dtype).reshape(shape)
        _check_internal(dataset, name)
        check_shape(repr(name), shape, dataset.dtype.itemsize, stored)
        if h5py.check_string_dtype(dataset.dtype):
            if offset is not None and dataset.dtype.hasobject and stored == _STRING.size * math.prod(shape):
                self._check_strings(self.data[offset : offset + stored], name)
            return _decoded(h5py.Dataset(dataset)[()])
        if dataset.dtype.kind not in "biufc":
            raise ShardsetError(f"{name!r} has the type {dataset.dtype}; only numbers and text can be stored.")
        values = scratch(shape, np.dtype(dataset.dtype.str))
        dataset.read(h5s.ALL, h5s.ALL, values)
        return values

    def _check_strings(self, references: memoryview, name: str) -> None:
        """libhdf5 loops for ever on a damaged heap of strings, and allocates whatever length a string claims."""
        for length, address, _ in _STRING.iter_unpack(references):
            if address and address not in self.heap_sizes:
                self.heap_sizes[address] = _heap_size(self.data[self.file.userblock_size + address :])
            if address and length >= self.heap_sizes[address]:
                raise ShardsetError(f"the text of {name!r} is damaged.")

    def _plain_dtype(self, stored_type: Any, name: str) -> np.dtype[Any] | None:
        """The numpy type, if it is numeric and laid out exactly as the file's."""
        if name not in self.types or not self.types[name][0].equal(stored_type):
            dtype = np.dtype(stored_type.dtype.str)
            same = dtype.kind in "biufc" and h5t.py_create(dtype).equal(stored_type)
            self.types[name] = stored_type, dtype if same else None
        return self.types[name][1]


def _heap_size(data: memoryview) -> int:
    """The size of the global heap at the start of `data`, or 0 unless its objects fill it exactly."""
    size, position = _HEAP_ENTRY.unpack_from(data)[1], _HEAP_ENTRY.size
    while position + _HEAP_ENTRY.size <= size <= len(data):
        number, length = _HEAP_ENTRY.unpack_from(data, position)
        if number == 0:  # The free space, which comes last.
            return size if position + length == size else 0
        position += _HEAP_ENTRY.size + -(-length // 8) * 8
    return size if position <= size <= len(data) else 0


def _check_internal(dataset: Any, name: str) -> None:
    properties = dataset.get_create_plist()
    if properties.get_external_count():
        target = properties.get_external(0)[0]
        raise ShardsetError(f"{name!r} keeps its data in the external file {target!r}, which was not read.")
    if properties.get_layout() == h5d.VIRTUAL:
        raise ShardsetError(f"{name!r} is a virtual dataset, whose data lies in other files that were not read.")


def _decoded(value: Any) -> Any:
    """HDF5 strings, alone or in arrays, as text; one that is not UTF-8 stays bytes."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        return [_decoded(entry) for entry in value]
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return bytes(value)
    return value
