"""An HDF5 file as a tree: groups are dicts, and a top level of numbered groups is a list."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...limits import REPEATS
from ..file_bytes import mapped
from ..npy import load_npy
from ..tree import LazyArray, LongList, Tree
from .nodes import Encoded, InPlace, Spilled
from .process import call

HDF5 = b"\x89HDF\r\n\x1a\n"


def open_hdf5(path: Path) -> Tree:
    return open_numbered(path)[0]


def open_numbered(path: Path) -> tuple[Tree, int]:
    """The tree, and how many numbers below the greatest have no group."""
    nodes, attributes, present, count = call("survey", path)
    if nodes is not None:
        return Tree(_resolved(path, mapped(path), nodes), attributes), 0
    if count - present > 1000 * present:
        REPEATS.check(count - present, f"an index up to item {count - 1:,} would have over {{:,}} unused numbers.")
    return Tree(LongList(functools.partial(_groups, path, count), count), attributes), count - present


def _groups(path: Path, count: int, start: int, stop: int | None) -> Iterator[dict[str, Any]]:
    data, stop = mapped(path), count if stop is None else stop
    while start < stop:
        groups = call("read_groups", path, start, stop)
        yield from (_resolved(path, data, group) for group in groups)
        start += len(groups)


def _resolved(path: Path, data: memoryview, nodes: dict[str, Any]) -> dict[str, Any]:
    for name, node in nodes.items():
        if type(node) is InPlace:
            nodes[name] = np.ndarray(node.shape, node.dtype, data, node.offset)
        elif type(node) is Encoded:
            nodes[name] = LazyArray(node.shape, node.dtype, _Slabs(path, node).read)
    return nodes


class _Slabs:
    """Reads whole chunks, and keeps the last, so that none is decompressed again for each slice."""

    def __init__(self, path: Path, node: Encoded) -> None:
        self.path, self.node, self.start, self.stop = path, node, 0, -1
        self.rows: Any = None

    def read(self, start: int, stop: int) -> Any:
        if not self.start <= start <= stop <= self.stop:
            step = self.node.step
            self.start, self.stop = start // step * step, min(-(-stop // step) * step, self.node.shape[0])
            self.rows = call("read_rows", self.path, self.node, self.start, self.stop)
            if type(spilled := self.rows) is Spilled:
                self.rows = load_npy(Path(spilled.path))
                os.unlink(spilled.path)
        return self.rows[start - self.start : stop - self.start]
