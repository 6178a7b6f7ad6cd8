"""Compares source files with their parts of a dataset."""

from collections.abc import Sequence
from typing import NamedTuple

from ...format import Part, ShardsetError, Store
from ..containers.tree import Tree
from ..options import Options
from ..source import FileLayout, Piece, Source, reading
from .comparison import Comparison


class FilePart(NamedTuple):
    """A file or a range of it, with its part and the layout that the dataset records for it."""

    piece: Piece
    part: Part
    layout: FileLayout


def compare_files(source: Source, store: Store, options: Options, files: Sequence[FilePart]) -> None:
    for piece, part, layout in files:
        count, is_last = part.stop - part.start, piece.stop in (None, piece.count)
        start, stop = min(piece.start, count), count if is_last else min(piece.stop or 0, count)
        with reading(piece.path):
            tree = source.tree(piece)
            Comparison(store, options, part, layout, start, stop).run(tree.root, is_last)
            check_attributes(tree, part, store)


def check_attributes(tree: Tree, part: Part, store: Store) -> None:
    for name, value in tree.attributes.items():
        stored = [found for key, found in part.metadata.items() if key.lstrip("@") == name.lstrip("@")]
        # Release 0.1.0 did not record the types of Arrow's columns, which their values show well enough.
        if value not in stored and not (name == "types" and "rules" not in store.metadata["conversion"]):
            raise ShardsetError(f"its attribute {name!r} is not in {store.path}, or differs there.")
