"""JSON Lines, plain or compressed: a line is an item, and its keys are fields."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...format import ShardsetError
from ..containers.file_bytes import COMPRESSED, starts_with
from ..containers.json_lines import count_values, estimated_size, has_several_records, is_one_list, read_values
from ..containers.opening import JSON_LINES_SUFFIXES
from ..containers.tree import LongList, Tree
from ..items.tree_source import TreeSource
from ..names import series
from ..source import Piece

# Each worker decompresses all that comes before its share, so more shares would gain nothing.
COMPRESSED_SHARES = 4
FINER_SHARES = 16


class JsonLines(TreeSource):
    """A piece counts shares of the content, and its `details` are the bytes in a share."""

    kind = "json-lines"
    suffixes = JSON_LINES_SUFFIXES
    least_task_size = 16 << 20

    def claims(self, path: Path) -> bool:
        # `datasets` and Spark write lines under the suffix .json.
        return super().claims(path) or (path.suffix == ".json" and has_several_records(path))

    def dataset(self, path: Path) -> Path:
        return series(path)

    def inspect(self, path: Path) -> Piece:
        if ".json" in path.suffixes[-2:] and is_one_list(path):
            raise ShardsetError("it holds one JSON list, not a value on each line. Write each entry as a line.")
        if not starts_with(path, *COMPRESSED):
            return Piece(path, path.stat().st_size, counts_items=False, details=1)
        share = estimated_size(path) // COMPRESSED_SHARES + 1
        return Piece(path, COMPRESSED_SHARES, counts_items=False, details=share)

    def finer(self, piece: Piece) -> Piece:
        if not starts_with(piece.path, *COMPRESSED):
            return piece
        return replace(piece, count=FINER_SHARES, details=piece.details * COMPRESSED_SHARES // FINER_SHARES + 1)

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        def runs(start: int, stop: int | None) -> Iterator[list[Any]]:
            is_last = stop is None or stop == piece.count
            return read_values(piece.path, start * piece.details, None if is_last else stop * piece.details)

        return Tree(LongList(runs, piece.count))

    def items_between(self, piece: Piece, start: int, stop: int) -> int:
        return count_values(piece.path, start * piece.details, stop * piece.details)
