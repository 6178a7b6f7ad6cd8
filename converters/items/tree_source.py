"""What the built-in kinds share: a container gives a tree, and the one rule turns it into items."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from ..batch import Batch, Item
from ..containers.opening import open_any
from ..containers.tree import Tree
from ..options import Options
from ..scope import Scope
from ..source import FileLayout, Piece, Source
from . import fellows, readings, rule


class TreeSource(Source):
    free_names = False
    bare: ClassVar[str] = "values"
    """The field of a value that has no name."""

    def __init__(self, options: Options = Options()) -> None:  # noqa: B008
        self.options = options

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        """Without `values`, only the shapes and types of arrays need be right."""
        return open_any(piece.path, values=values, checksums=piece.start == 0)

    def layout(self, path: Path, tree: Tree) -> FileLayout:
        # Asking for documents says that columns of numbers are streams.
        if self.options.split_after is not None and rule.vectors_in(tree.root, self.bare):
            return FileLayout("whole", self.bare)
        return rule.layout_of(tree.root, self.bare)

    def inspect(self, path: Path) -> Piece:
        return self.describe(path, self.open(Piece(path), values=False))

    def describe(self, path: Path, tree: Tree) -> Piece:
        return rule.describe(path, tree, self.layout(path, tree), self.options)

    def relate(self, pieces: list[Piece], scope: Scope) -> list[Piece]:
        pieces = fellows.without_strangers(pieces, scope.listed)
        ranges = fellows.ranges_in_names(self.ranged(pieces))
        return fellows.with_notes(pieces, *readings.reading_notes(pieces), *ranges)

    def ranged(self, pieces: list[Piece]) -> list[Piece]:
        """Those whose names end in the range of items that they hold."""
        return pieces if fellows.are_ranges(pieces) else []

    def read(self, piece: Piece) -> Iterator[Item | Batch]:
        return rule.items_in(self.open(piece).root, piece, self.options)

    def tree(self, piece: Piece) -> Tree:
        return self.open(piece)
