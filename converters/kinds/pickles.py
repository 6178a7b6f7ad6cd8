"""Pickles, plain or compressed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..containers.file_bytes import COMPRESSED, starts_with
from ..containers.opening import COMPRESSED_PICKLE_SUFFIXES, PICKLE_SUFFIXES
from ..containers.pickle.files import PICKLE, open_pickle, starts_as_list_of_dicts
from ..containers.tree import Tree, beside
from ..items import rule
from ..items.tree_source import TreeSource
from ..names import stem_of
from ..source import FileLayout, Piece

_NAME = re.compile(r"cached_src_([0-9]+)_([0-9]+)_tgt_([0-9]+)_([0-9]+)(?:_shard_([0-9]+))?\.(pkl|zst|gz|\.)+")
SHOWN = 12
_TOKENS = frozenset({"sequence", "input_ids", "tokens", "chosen"})


class _Pickles(TreeSource):
    bare = "sequence"

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        return open_pickle(piece.path, values=values, checksums=piece.start == 0)

    def layout(self, path: Path, tree: Tree) -> FileLayout:
        return FileLayout("whole", self.bare) if _is_segment(path, tree, self.bare) else super().layout(path, tree)


class ZstPickle(_Pickles):
    """`cached_src_<a>_<b>_tgt_<c>_<d>_shard_<k>.pkl.zst`: a compressed, pickled list of dicts for each bucket."""

    kind = "zst-pickle"
    suffixes = COMPRESSED_PICKLE_SUFFIXES
    attachments = ("buckets_meta.json",)
    least_task_size = 4 << 20

    def claims(self, path: Path) -> bool:
        if super().claims(path) or _NAME.fullmatch(path.name):
            return True
        return (path.suffixes[-1:] == [".pkl"] and starts_with(path, *COMPRESSED)) or path.suffixes == [".zst"]

    def dataset(self, path: Path) -> Path:
        return path.parent

    def inspect(self, path: Path) -> Piece:
        usual = starts_as_list_of_dicts(path)
        piece = Piece(path, layout=FileLayout("entries", self.bare)) if usual else super().inspect(path)
        if not (match := _NAME.fullmatch(path.name)):
            return piece
        a, b, c, d, shard = (int(number or 0) for number in match.groups()[:5])
        return replace(
            piece, metadata=beside({"src_range": [a, b], "tgt_range": [c, d], "shard": shard}, piece.metadata)
        )


class PklSegments(_Pickles):
    """`<name>_<i>.pkl`: segments of a token stream, each a dict of 1-D tensors; and any other plain pickle."""

    kind = "pkl-segments"
    suffixes = PICKLE_SUFFIXES
    only_copies = True

    def claims(self, path: Path) -> bool:
        return super().claims(path) or starts_with(path, *PICKLE)

    def review(self, paths: Sequence[Path]) -> Iterator[str]:
        names = [path.name for path in paths]
        if len(names) > SHOWN:
            names[SHOWN - 2 : -1] = ["..."]
        if len(names) > 1:
            yield f"The files are joined in this order: {', '.join(names)}. To choose another, list them."


def _is_segment(path: Path, tree: Tree, bare: str) -> bool:
    """Runs of numbers could as well be columns, unless their names, their lengths or the file's name say otherwise."""
    vectors = rule.vectors_in(tree.root, bare)
    numbered, of_tokens = re.search(r"(^|_)[0-9]+$", stem_of(path)) is not None, not _TOKENS.isdisjoint(vectors)
    if len(set(map(len, vectors.values()))) != 1:
        return bool(vectors)
    are_arrays = all(type(vector) is np.ndarray for vector in vectors.values())
    return numbered or of_tokens if are_arrays else numbered and of_tokens
