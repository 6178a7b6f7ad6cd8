"""Compares source files with their parts of a dataset."""

from collections.abc import Sequence
from typing import NamedTuple

from ...format import Part, Store
from ..options import Options
from ..source import FileLayout, Piece, Source, reading
from .comparison import Comparison
from .metadata import check_attributes


class FilePart(NamedTuple):
    """A file or a range of it, with its part and the layout that the dataset records for it.

    `start` and `stop` are the range's items in the part. The last range has no `stop`, and is read to the file's end.
    """

    piece: Piece
    part: Part
    layout: FileLayout
    start: int = 0
    stop: int | None = None


def compare_files(source: Source, store: Store, options: Options, files: Sequence[FilePart]) -> None:
    for piece, part, layout, start, stop in files:
        count = part.stop - part.start
        items = min(start, count), count if stop is None else min(stop, count)
        with reading(piece.path):
            tree = source.tree(piece)
            Comparison(store, options, part, layout, *items).run(
                tree.root, piece.start, None if stop is None else piece.stop
            )
            check_attributes(tree, part, store)
