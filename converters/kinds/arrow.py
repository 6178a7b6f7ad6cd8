"""Parquet files, and the Arrow files of a Hugging Face `save_to_disk` folder: a row is an item, a column a field."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..batch import Batch
from ..containers.arrow import count_rows, read_rows
from ..names import check_series, series
from ..source import Piece, Source


class Arrow(Source):
    kind = "arrow"
    suffixes = (".parquet", ".arrow")
    attachments = ("dataset_info.json", "state.json")
    least_task_size = 64 << 20

    def claims(self, path: Path) -> bool:
        # `datasets` keeps the results of map() beside a dataset's own files.
        return super().claims(path) and not re.fullmatch(r"cache-.*\.arrow", path.name)

    def dataset(self, path: Path) -> Path:
        return path.parent if re.match(r"(part|data)-[0-9]", path.name) else series(path)

    def review(self, paths: Sequence[Path]) -> list[str]:
        return check_series(paths)

    def inspect(self, path: Path) -> Piece:
        return Piece(path, count_rows(path))

    def read(self, piece: Piece) -> Iterator[Batch]:
        return read_rows(piece.path, piece.start, (piece.count or 0) if piece.stop is None else piece.stop)
