"""From what h5py reads to the leaves of a tree. Like `library`, this runs in the helper process."""

import functools
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
from h5py import h5o, h5r, h5s

from ....format import ShardsetError
from ..tree import beside
from ..values import from_numpy, text_or_bytes

_paths: dict[Any, dict[int, bytes]] = {}
"""Each object's path by its address, in the last file that had a reference. libhdf5 would search anew for each."""


class Attributes:
    """Those of one file, which `version` tells from any other. `allow_time` shows that a long search is alive."""

    def __init__(self, file: Any, version: Any, allow_time: Callable[[], None]) -> None:
        self.file, self.version, self.allow_time = file, version, allow_time

    def of(self, node: Any) -> dict[str, Any]:
        manager, values, enums = h5py.AttributeManager(h5py.HLObject(node)), {}, {}
        for name, value in manager.items():
            values[name] = as_leaf(value, self._target)
            is_integer = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iu"
            if is_integer and (labels := h5py.check_enum_dtype(manager.get_id(name).dtype)):
                enums[f"{name}@enum"] = labels
        return beside(values, enums)

    def _target(self, reference: Any) -> Any:
        """The path of the object, and for a region also what it selects."""
        if not reference:
            return None
        address = h5o.get_info(h5r.dereference(reference, self.file)).addr
        if address not in self._path_by_address:
            raise ShardsetError("an attribute refers to an object that was deleted. Delete the attribute too.")
        path = text_or_bytes(b"/" + self._path_by_address[address])
        if not isinstance(reference, h5py.RegionReference):
            return path
        return {"dataset": path, **_selection(h5r.get_region(reference, self.file))}

    @functools.cached_property
    def _path_by_address(self) -> dict[int, bytes]:
        if self.version not in _paths:
            found = {h5o.get_info(self.file, b"/").addr: b""}

            def visit(path: bytes, info: Any) -> None:
                self.allow_time()
                found[info.addr] = path

            h5o.visit(self.file, visit, info=True)
            _paths.clear()
            _paths[self.version] = found
        return _paths[self.version]


def _selection(space: Any) -> dict[str, Any]:
    """A block is its first corner and its last."""
    if space.get_select_type() == h5s.SEL_POINTS:
        return {"points": space.get_select_elem_pointlist().tolist()}
    if space.get_select_type() == h5s.SEL_HYPERSLABS:
        return {"blocks": space.get_select_hyper_blocklist().tolist()}
    whole = [[0] * len(space.shape), [size - 1 for size in space.shape]]
    return {"blocks": [whole] if space.get_select_npoints() else []}


def as_leaf(value: Any, target: Callable[[Any], Any] | None = None) -> Any:
    """Strings, alone or in arrays, as text; one that is not UTF-8 stays bytes. `target` follows a reference."""
    if isinstance(value, bytes):
        return text_or_bytes(value)
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return {name: as_leaf(value[name], target) for name in value.dtype.names}
    if isinstance(value, np.ndarray | np.void) and value.dtype.kind == "V":
        return value.tolist()
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "SO":
            return [as_leaf(entry, target) for entry in value] if value.ndim else as_leaf(value[()], target)
        return from_numpy(value.view(value.dtype.str))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return from_numpy(np.asarray(value)).item()
    if isinstance(value, h5py.Reference):
        if target is None:
            raise ShardsetError("a dataset holds references; only numbers, text and records of those can be stored.")
        return target(value)
    if isinstance(value, str):
        return text_or_bytes(value.encode(errors="surrogateescape"))
    return None if isinstance(value, h5py.Empty) else value
