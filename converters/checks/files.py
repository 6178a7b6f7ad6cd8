"""Compares source files with their parts of a dataset."""

from collections.abc import Sequence
from typing import NamedTuple

from ...format import Part, Store
from ..options import Options
from ..source import FileLayout, Piece, Source, reading
from .comparison import Comparison
from .cursor import FieldCursor
from .metadata import check_attributes
from .values import ValueCheck


class FilePart(NamedTuple):
    """A file or a range of it, with its part and the layout that the dataset records for it.

    `start` and `stop` are the range's items in the part. The last range has no `stop`, and is read to the file's end.
    """

    piece: Piece
    part: Part
    layout: FileLayout
    start: int = 0
    stop: int | None = None

    @property
    def items(self) -> range:
        return range(self.part.start, self.part.stop)[self.start : self.stop]


def compare_files(source: Source, store: Store, options: Options, files: Sequence[FilePart]) -> None:
    check = ValueCheck(store, options.declared())
    for run in _adjacent(files):
        # Files share the cursors, each of which costs as much to make as a small file does to compare.
        start, stop = run[0].items.start, run[-1].items.stop
        cursors = {name: FieldCursor(field, start, stop) for name, field in store.fields.items()}
        for file in run:
            with reading(file.piece.path):
                tree = source.tree(file.piece)
                comparison = Comparison(check, options, file.part, file.layout, file.items, cursors)
                comparison.run(tree.root, file.piece.start, None if file.stop is None else file.piece.stop)
                check_attributes(tree, file.part, store)


def _adjacent(files: Sequence[FilePart]) -> list[list[FilePart]]:
    """Runs of files whose items follow each other in the dataset."""
    runs: list[list[FilePart]] = []
    for file in files:
        if not runs or runs[-1][-1].items.stop != file.items.start:
            runs.append([])
        runs[-1].append(file)
    return runs
