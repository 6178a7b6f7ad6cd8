"""`cached_src_<a>_<b>_tgt_<c>_<d>_shard_<k>.pkl.zst`: a compressed, pickled list of dicts for each length bucket."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..batch import Batch, Item
from ..containers.file_bytes import GZIP, ZSTD, starts_with
from ..source import Piece, Source
from .pkl_segments import read_pickle

_NAME = re.compile(r"cached_src_([0-9]+)_([0-9]+)_tgt_([0-9]+)_([0-9]+)(?:_shard_([0-9]+))?\.(pkl|zst|gz|\.)+")


class ZstPickle(Source):
    kind = "zst-pickle"
    suffixes = (".pkl.zst", ".pkl.gz")
    attachments = ("buckets_meta.json",)
    least_task_size = 4 << 20

    def claims(self, path: Path) -> bool:
        if super().claims(path) or _NAME.fullmatch(path.name):
            return True
        return (path.suffixes[-1:] == [".pkl"] and starts_with(path, GZIP, ZSTD)) or path.suffixes == [".zst"]

    def dataset(self, path: Path) -> Path:
        return path.parent

    def inspect(self, path: Path) -> Piece:
        if not (match := _NAME.fullmatch(path.name)):
            return Piece(path)
        a, b, c, d, shard = (int(number or 0) for number in match.groups()[:5])
        return Piece(path, metadata={"src_range": [a, b], "tgt_range": [c, d], "shard": shard})

    def read(self, piece: Piece) -> Iterator[Item | Batch]:
        return read_pickle(piece)
