"""Reads one HDF5 file with h5py, and nothing outside that file. It runs in the helper process.

It uses h5py's low-level calls, which are several times faster on small datasets.
"""

import importlib
import math
import os
import re
import signal
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5o, h5t, h5z

from ....format import ShardsetError
from ....format.errors import BadValue
from ...limits import HDF5_SECONDS, check_depth, check_fields, check_shape
from ..file_bytes import mapped
from ..tree import beside
from ..values import text_or_bytes
from .heaps import STRING, Heaps
from .nodes import Encoded, InPlace, Spilled, Survey
from .values import Attributes, as_leaf

METADATA_CACHE_BYTES = 1 << 20
ANSWER_BYTES = 8 << 20
SMALL_BYTES = 1 << 20
MOST_GROUPS = 1000
SLOWEST_BYTES_A_SECOND = 1 << 20
_NUMBER = re.compile(rb"0|[1-9][0-9]{0,17}")


class Hdf5File:
    def __init__(self, path: Path) -> None:
        self.seconds, self.data = HDF5_SECONDS.value, mapped(path)
        self._allow_time()
        self.file = _open(path)
        self.root = h5g.open(self.file.id, b"/")
        self.attributes = Attributes(self.file.id, (path, path.stat().st_ctime_ns), self._allow_time)
        self.heaps = Heaps(self.data[self.file.userblock_size :])
        self.types: dict[str, tuple[Any, np.dtype[Any] | None]] = {}
        self.links_followed = self.bytes_read = 0
        # Left alone, the cache grows to hundreds of megabytes on a file of small datasets.
        cache = self.file.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = METADATA_CACHE_BYTES
        self.file.id.set_mdc_config(cache)

    def __enter__(self) -> "Hdf5File":
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()

    def survey(self) -> Survey:
        present, count, strays = self._top_level()
        if not strays:
            return Survey(None, beside(self.attributes.of(self.root), self._user_block()), present, count)
        if present and isinstance(self._at_the_top(b"%d" % (count - 1)), h5g.GroupID):
            raise ShardsetError(
                f"its top level holds {strays[0].decode(errors='replace')!r} beside groups named 0, 1, 2 and so on. "
                "Such a layout needs a source of your own."
            )
        nodes, attributes = dict[str, Any](), dict[str, Any]()
        self._collect(self.root, b"", "", 0, nodes, attributes)
        own = {name[1:]: value for name, value in attributes.items() if name.startswith("@")}
        inner = {name: value for name, value in attributes.items() if not name.startswith("@")}
        return Survey(nodes, beside(beside(own, inner), self._user_block()))

    def read_groups(self, start: int, stop: int) -> list[dict[str, Any]]:
        """The first few of some numbered groups: datasets by their path, and attributes as `meta/<path>@<name>`.

        A numbered dataset stands for a group that has it as `values`.
        """
        groups = []
        for number in range(start, min(stop, start + MOST_GROUPS)):
            link, nodes, attributes = b"%d" % number, dict[str, Any](), dict[str, Any]()
            self._allow_time()
            self.links_followed = 0
            try:
                if self.root.links.exists(link):
                    node = self._at_the_top(link)
                    self._collect(node, link, "" if isinstance(node, h5g.GroupID) else "values", 0, nodes, attributes)
            except ShardsetError as error:
                raise BadValue(error.problem, item=number) from None
            groups.append(beside(nodes, {f"meta/{name}": value for name, value in attributes.items()}))
            if self.bytes_read > ANSWER_BYTES:
                break
        return groups

    def read_rows(self, node: Encoded, start: int, stop: int) -> Any:
        dataset, shape = self.file[node.name], (stop - start, *node.shape[1:])
        _prepare(dataset.id.get_create_plist(), dataset.name)  # Another helper may have surveyed the file.
        size = math.prod(shape) * dataset.dtype.itemsize
        self._allow_time(len(self.data) if dataset.dtype.hasobject else size)
        if size <= 4 * ANSWER_BYTES or dataset.dtype.kind not in "biufc":
            return _member(dataset[start:stop], node.members)
        descriptor, path = tempfile.mkstemp(".npy")
        os.close(descriptor)
        try:
            dataset.read_direct(np.lib.format.open_memmap(path, "w+", node.dtype, shape), np.s_[start:stop])
        except BaseException:
            os.unlink(path)
            raise
        return Spilled(path)

    def _allow_time(self, size: int = 0) -> None:
        """The system ends this process once the time is up. Only computing counts, so a slow disk is no hang."""
        if hasattr(signal, "setitimer"):
            slow_read = min(size, 1 << 30) // SLOWEST_BYTES_A_SECOND
            signal.setitimer(signal.ITIMER_VIRTUAL, self.seconds + slow_read)

    def _top_level(self) -> tuple[int, int, list[bytes]]:
        """How many of its names are numbers, one more than the greatest of those, and the other names."""
        present, count, strays = 0, 0, list[bytes]()

        def visit(name: bytes) -> None:
            nonlocal present, count
            self._allow_time()
            if _NUMBER.fullmatch(name):
                present, count = present + 1, max(count, int(name) + 1)
            else:
                strays.append(name)

        self.root.links.iterate(visit)
        return present, count, strays

    def _at_the_top(self, link: bytes) -> Any:
        return _follow(self.root, link, self.root.links.get_info(link).type, link.decode())

    def _user_block(self) -> dict[str, str | bytes]:
        """What a program has written before HDF5's own header, without the zeros that pad it."""
        content = bytes(self.data[: self.file.userblock_size]).rstrip(b"\0")
        return {"user_block": text_or_bytes(content)} if content else {}

    def _collect(
        self, node: Any, address: bytes, name: str, depth: int, nodes: dict[str, Any], attributes: dict[str, Any]
    ) -> None:
        if isinstance(node, h5g.GroupID):
            links: list[tuple[bytes, int]] = []
            node.links.iterate(lambda link, info: links.append((link, info.type)), info=True)
            self.links_followed += len(links)
            check_fields(self.links_followed)
            check_depth(depth)
            if name and not links and not h5a.get_num_attrs(node):
                nodes[name] = {}
            for link, kind in links:
                path = f"{name}/{link.decode()}" if name else link.decode()
                child = _follow(node, link, kind, path, is_leaf=True)
                self._collect(child, address + b"/" + link, path, depth + 1, nodes, attributes)
        elif isinstance(node, h5d.DatasetID):
            if (in_place := self._in_place(node, name)) is not None:
                nodes[name] = in_place
            else:
                self._decode(h5py.Dataset(node), address, name, nodes, attributes)
        if h5a.get_num_attrs(node):
            attributes.update({f"{name}@{key}": value for key, value in self.attributes.of(node).items()})

    def _in_place(self, dataset: Any, name: str) -> InPlace | None:
        offset, shape = dataset.get_offset(), dataset.get_space().get_simple_extent_dims()
        if offset is None or shape is None or (dtype := self._plain_dtype(dataset.get_type(), name)) is None:
            return None
        size = dataset.get_storage_size()
        fits = size == math.prod(shape) * dtype.itemsize > 0 and offset + size <= len(self.data)
        return InPlace(offset, dtype.str, shape) if fits else None

    def _plain_dtype(self, stored_type: Any, name: str) -> np.dtype[Any] | None:
        """The numpy type, if it is numeric and laid out exactly as the file's."""
        if name not in self.types or not self.types[name][0].equal(stored_type):
            dtype = np.dtype(stored_type.dtype.str)
            same = dtype.kind in "biufc" and h5t.py_create(dtype).equal(stored_type)
            self.types[name] = stored_type, dtype if same else None
        return self.types[name][1]

    def _decode(
        self, dataset: Any, address: bytes, name: str, nodes: dict[str, Any], attributes: dict[str, Any]
    ) -> None:
        _prepare(dataset.id.get_create_plist(), name)
        if (shape := dataset.shape) is None:  # h5py.Empty: a type, and no value.
            nodes[name] = None
            return
        check_shape(repr(name), shape, dataset.dtype.itemsize, dataset.id.get_storage_size())
        # Text lies elsewhere in the file, so the size of its references is no guide.
        row_size = math.prod(shape[1:]) * (4096 if dataset.dtype.hasobject else dataset.dtype.itemsize)
        is_small = not shape or shape[0] * row_size <= SMALL_BYTES
        self._allow_time()
        if is_small and dataset.dtype.hasobject and h5py.check_string_dtype(dataset.dtype):
            offset, size = dataset.id.get_offset(), dataset.id.get_storage_size()
            in_place = offset is not None and size == STRING.size * math.prod(shape)
            if in_place and not self.heaps.are_sound(self.data[offset : offset + size]):
                raise ShardsetError(f"the text of {name!r} is damaged.")
        whole = dataset[...] if is_small else None
        self.bytes_read += math.prod(shape[:1]) * row_size if is_small else 0
        chunk = dataset.chunks[0] if dataset.chunks else 1
        for members, dtype in _members(dataset.dtype, name):
            path = "/".join([name, *members])
            if labels := h5py.check_enum_dtype(dtype.base):
                attributes[f"{path}@enum"] = labels
            step = chunk * max(1, ANSWER_BYTES // max(chunk * row_size, 1))
            is_text = dtype.base.kind in "Mm" or h5py.check_string_dtype(dtype.base)
            leaf_type = np.dtype(str if is_text else dtype.base.str)
            lazy = Encoded(address, members, leaf_type, shape + dtype.shape, step)
            nodes[path] = _member(whole, members) if is_small else lazy


def _open(path: Path) -> Any:
    """Without a lock, which another program that has the file open would refuse."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:  # Newer files also carry a mark while they are open, which a Python file is not checked for.
        return h5py.File(path.open("rb"), "r")


def _follow(parent: Any, link: bytes, kind: int, name: str, is_leaf: bool = False) -> Any:
    if kind != h5l.TYPE_HARD:
        target = parent.links.get_val(link)
        raise ShardsetError(f"{name!r} is a link to {target!r}, which was not followed. Copy the data to its place.")
    try:
        return h5d.open(parent, link) if is_leaf else h5g.open(parent, link)  # Quicker than asking what it is.
    except (KeyError, ValueError):
        return h5o.open(parent, link)


def _prepare(properties: Any, name: str) -> None:
    """Refuses data in other files, and loads the filters that libhdf5 lacks."""
    if properties.get_external_count():
        target = properties.get_external(0)[0]
        raise ShardsetError(f"{name!r} keeps its data in the external file {target!r}, which was not read.")
    if properties.get_layout() == h5d.VIRTUAL:
        raise ShardsetError(f"{name!r} is a virtual dataset, whose data lies in other files that were not read.")
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5z.filter_avail(code):
            importlib.import_module("hdf5plugin")


def _members(dtype: np.dtype[Any], name: str) -> list[tuple[tuple[str, ...], np.dtype[Any]]]:
    """The path and type of each value in a record; a plain type has one, with an empty path."""
    if dtype.names:
        return [((member, *path), leaf) for member in dtype.names for path, leaf in _members(dtype[member], name)]
    if h5py.check_ref_dtype(dtype.base) or dtype.base.kind not in "biufcSOVMm" or dtype.base.names:
        raise ShardsetError(f"{name!r} has the type {dtype}; only numbers, text and records of those can be stored.")
    return [((), dtype)]


def _member(values: Any, members: tuple[str, ...]) -> Any:
    for member in members:
        values = values[member]
    return as_leaf(values)
