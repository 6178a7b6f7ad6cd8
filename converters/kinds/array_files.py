"""A file for each item, in any container. Like-named files in sibling folders, `mel/a.npy` and `f0/a.npy`, are one."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..batch import Batch, dicts_of
from ..containers.opening import JSON_LINES_SUFFIXES, open_any
from ..containers.tree import LongList, Tree
from ..items import fellows
from ..items.fields import transposed
from ..items.tree_source import TreeSource
from ..names import by_number, some_of, stem_of
from ..scope import Scope
from ..source import FileLayout, Piece, reading
from .arrays import ANY_CONTAINER


class ArrayFiles(TreeSource):
    """It is never detected, only named. A piece's `details` are its files by folder, if folders are fields."""

    kind = "array-files"
    suffixes = ANY_CONTAINER
    last_suffixes = JSON_LINES_SUFFIXES  # Beside arrays, such a file is their list.
    only_copies = True
    free_names = True
    has_documents = True

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        if piece.details is None:
            return _in_memory(super().open(piece, values=values))
        trees = {}
        for folder, path in piece.details.items():
            with reading(path):
                trees[folder] = _in_memory(open_any(path, values=values))
        attributes = {folder: tree.attributes for folder, tree in trees.items() if tree.attributes}
        return Tree({folder: tree.root for folder, tree in trees.items()}, attributes, seekable=False)

    def layout(self, path: Path, tree: Tree) -> FileLayout:
        return FileLayout("whole", self.bare)

    def relate(self, pieces: list[Piece], scope: Scope) -> list[Piece]:
        pieces = super().relate(pieces, scope)
        paths = [piece.path for piece in pieces]
        if not scope.listed.isdisjoint(paths) or not (items := _like_named(paths)):
            return pieces
        folders = list(dict.fromkeys(folder for files in items for folder in files))
        notes = [*pieces[0].notes, f"Like-named files are one item, with a field for each of {some_of(folders)}."]
        if lacking := [min(files.values()).name for files in items if len(files) < len(folders)]:
            notes.append(f"Some folders lack {some_of(lacking)}; those items lack the fields.")
        return fellows.with_notes(list(map(self._joined, items)), *notes)

    def _joined(self, files: dict[str, Path]) -> Piece:
        path, *others = files.values()
        with reading(path):
            piece = self.describe(path, self.open(Piece(path, details=files), values=False))
        return replace(piece, others=others, details=files)


def _like_named(paths: Sequence[Path]) -> list[dict[str, Path]]:
    """Each item's files by folder, if at some depth the folders are fields."""
    shared = len(Path(os.path.commonpath(paths)).parts)
    for depth in reversed(range(shared, min(len(path.parent.parts) for path in paths))):
        items: dict[Path, dict[str, Path]] = {}
        for path in paths:
            item = Path(*path.parts[:depth], *path.parts[depth + 1 : -1], stem_of(path))
            items.setdefault(item, {})[path.parts[depth]] = path
        if _folders_are_fields(list(items.values()), len(paths)):
            return [items[item] for item in sorted(items, key=by_number)]
    return []


def _folders_are_fields(items: Sequence[dict[str, Path]], file_count: int) -> bool:
    folders = {folder for files in items for folder in files}
    none_is_lost = sum(map(len, items)) == file_count  # `a.npy` and `a.pt` in one folder would share a place.
    most_are_paired = 2 * sum(len(files) for files in items if len(files) > 1) > file_count
    # Folders that differ only in a number, such as those of speakers, hold other items under the same names.
    most_are_words = 2 * len({re.sub("[0-9]+", "", folder) for folder in folders}) > len(folders)
    return none_is_lost and most_are_paired and most_are_words


def _in_memory(tree: Tree) -> Tree:
    """The rows of a table, or any list of dicts, are one item's columns."""
    root = tree.root
    if type(root) is LongList:
        runs = (run if type(run) is list else [run] for run in root.runs(0, None))
        root = [row for run in runs for entry in run for row in (dicts_of(entry) if type(entry) is Batch else [entry])]
    if type(root) is list and set(map(type, root)) == {dict} and any(root):
        root = {name: _stacked(column) for name, column in transposed(root).items()}
    return replace(tree, root=root)


def _stacked(column: list[Any]) -> Any:
    alike = set(map(type, column)) == {np.ndarray} and len({(row.dtype, row.shape) for row in column}) == 1
    return np.stack(column) if alike else column
