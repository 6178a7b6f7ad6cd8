"""`<split>.data`: a numbered HDF5 group for each item, with per-item lists in `<split>.meta`; and other HDF5 files."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...format import ShardsetError
from ..containers.file_bytes import starts_with
from ..containers.hdf5.files import HDF5, open_numbered
from ..containers.npy import load_npy
from ..containers.opening import HDF5_SUFFIXES
from ..containers.pickle import files as pickles
from ..containers.tree import LongList, Tree, beside
from ..items.tree_source import TreeSource
from ..names import without_counters
from ..source import Piece, reading


class Hdf5Items(TreeSource):
    kind = "hdf5-items"
    suffixes = (".data", *HDF5_SUFFIXES)
    attachments = ("spk_map.json", "lang_map.json", "dictionary*.txt")
    least_task_size = 16 << 20
    only_waits = True

    def claims(self, path: Path) -> bool:
        return super().claims(path) or starts_with(path, HDF5)

    def companions(self, path: Path) -> list[Path]:
        return [path.with_suffix(".meta"), path.with_suffix(".lengths")]

    def dataset(self, path: Path) -> Path:
        return path.parent / without_counters(path.stem)

    def inspect(self, path: Path) -> Piece:
        if starts_with(path, *pickles.PICKLE):
            raise ShardsetError(
                "it holds pickles end to end, as DiffSinger wrote up to v1.7 (with an .idx), which is not supported. "
                "Binarize the data again with v2.0 or later."
            )
        tree, unused = open_numbered(path)
        piece = self.describe(path, self._with_sidecars(path, tree))
        gaps = f"{path.name}: {unused:,} of {piece.count or 0:,} item numbers are unused; those items have no fields."
        # Counting the groups takes a pass over the file, which each task is spared.
        numbered = tree if type(tree.root) is LongList else None
        return replace(piece, notes=[gaps] if unused else piece.notes, details=numbered)

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        return self._with_sidecars(piece.path, piece.details or open_numbered(piece.path)[0])

    def _with_sidecars(self, path: Path, tree: Tree) -> Tree:
        root, lists, others = tree.root, dict[str, Any](), dict[str, Any]()
        for sidecar in filter(Path.exists, self.companions(path)):
            own_lists, own_others = _sidecar(sidecar)
            others |= own_others
            for key, values in own_lists.items():
                if type(root) is LongList and len(values) != root.count:
                    raise ShardsetError(
                        f"{key!r} lists {len(values):,} items, but {path.name} has {root.count:,}. "
                        "The writer was probably interrupted; write this split again.",
                        sidecar,
                    )
                if f"meta/{key}" not in lists or not np.array_equal(lists[f"meta/{key}"], values):
                    lists[f"meta/{key}" + sidecar.suffix * (f"meta/{key}" in lists)] = values
        if type(root) is LongList:
            root = LongList(functools.partial(_items, root, lists), root.count)
        else:
            root = beside(root, lists)
        return Tree(root, beside(others, tree.attributes))


def _items(groups: LongList, lists: Mapping[str, Any], start: int, stop: int | None) -> Iterator[dict[str, Any]]:
    for number, group in enumerate(groups.runs(start, stop), start):
        assert isinstance(group, dict)
        listed = {name: values[number] for name, values in lists.items()}
        yield group | listed if listed.keys().isdisjoint(group) else beside(listed, group)


def _sidecar(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The per-item lists in a sidecar, and whatever else it holds."""
    with reading(path):
        if path.suffix == ".lengths":
            return {"lengths": load_npy(path)}, {}
        return _meta(path, path.stat().st_ctime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=1)  # Every task of a split needs the same lists.
def _meta(path: Path, *version: int) -> tuple[dict[str, Any], dict[str, Any]]:
    meta = pickles.load(path)
    if type(meta) is not dict:
        raise ShardsetError(f"it holds a {type(meta).__name__}, not a dict of per-item lists.")
    lists = {key: value for key, value in meta.items() if type(value) in (list, tuple) or getattr(value, "shape", None)}
    return lists, {key: value for key, value in meta.items() if key not in lists}
