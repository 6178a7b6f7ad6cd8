"""`cached_src_<a>_<b>_tgt_<c>_<d>_shard_<k>.pkl.zst`: a compressed, pickled list of dicts for each length bucket."""

import re
from dataclasses import replace
from pathlib import Path

from ..containers.file_bytes import COMPRESSED, starts_with
from ..containers.opening import COMPRESSED_PICKLE_SUFFIXES
from ..containers.pickle.files import open_pickle, starts_as_list_of_dicts
from ..containers.tree import Tree, beside
from ..items.tree_source import TreeSource
from ..source import FileLayout, Piece
from .pkl_segments import is_segment

_NAME = re.compile(r"cached_src_([0-9]+)_([0-9]+)_tgt_([0-9]+)_([0-9]+)(?:_shard_([0-9]+))?\.(pkl|zst|gz|\.)+")


class ZstPickle(TreeSource):
    kind = "zst-pickle"
    suffixes = COMPRESSED_PICKLE_SUFFIXES
    attachments = ("buckets_meta.json",)
    least_task_size = 4 << 20
    bare = "sequence"

    def claims(self, path: Path) -> bool:
        if super().claims(path) or _NAME.fullmatch(path.name):
            return True
        return (path.suffixes[-1:] == [".pkl"] and starts_with(path, *COMPRESSED)) or path.suffixes == [".zst"]

    def dataset(self, path: Path) -> Path:
        return path.parent

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        return open_pickle(piece.path, values=values)

    def layout(self, path: Path, tree: Tree) -> FileLayout:
        return FileLayout("whole", self.bare) if is_segment(path, tree, self.bare) else super().layout(path, tree)

    def inspect(self, path: Path) -> Piece:
        usual = starts_as_list_of_dicts(path)
        piece = Piece(path, layout=FileLayout("entries", self.bare)) if usual else super().inspect(path)
        if not (match := _NAME.fullmatch(path.name)):
            return piece
        a, b, c, d, shard = (int(number or 0) for number in match.groups()[:5])
        return replace(
            piece, metadata=beside({"src_range": [a, b], "tgt_range": [c, d], "shard": shard}, piece.metadata)
        )
