"""`<name>_<i>.pkl`: segments of one token stream, each a pickled dict of 1-D tensors; and any other plain pickle."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..containers.file_bytes import starts_with
from ..containers.opening import PICKLE_SUFFIXES
from ..containers.pickle.files import PICKLE, open_pickle
from ..containers.tree import Tree
from ..items import rule
from ..items.tree_source import TreeSource
from ..names import stem_of
from ..source import FileLayout, Piece

SHOWN = 12
_TOKENS = frozenset({"sequence", "input_ids", "tokens", "chosen"})


class PklSegments(TreeSource):
    kind = "pkl-segments"
    suffixes = PICKLE_SUFFIXES
    only_copies = True
    bare = "sequence"

    def claims(self, path: Path) -> bool:
        return super().claims(path) or starts_with(path, *PICKLE)

    def review(self, paths: Sequence[Path]) -> Iterator[str]:
        names = [path.name for path in paths]
        if len(names) > SHOWN:
            names[SHOWN - 2 : -1] = ["..."]
        if len(names) > 1:
            yield f"The files are joined in this order: {', '.join(names)}. To choose another, list them."

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        return open_pickle(piece.path, values=values, checksums=piece.start == 0)

    def layout(self, path: Path, tree: Tree) -> FileLayout:
        return FileLayout("whole", self.bare) if is_segment(path, tree, self.bare) else super().layout(path, tree)


def is_segment(path: Path, tree: Tree, bare: str) -> bool:
    """Runs of numbers could as well be columns, unless their names, their lengths or the file's name say otherwise."""
    vectors = rule.vectors_in(tree.root, bare)
    numbered, of_tokens = re.search(r"(^|_)[0-9]+$", stem_of(path)) is not None, not _TOKENS.isdisjoint(vectors)
    if len(set(map(len, vectors.values()))) != 1:
        return bool(vectors)
    are_arrays = all(type(vector) is np.ndarray for vector in vectors.values())
    return numbered or of_tokens if are_arrays else numbered and of_tokens
