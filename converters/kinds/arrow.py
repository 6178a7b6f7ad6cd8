"""Parquet files, and the Arrow files of a Hugging Face `save_to_disk` folder: a row is an item, a column a field."""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ...format import ShardsetError
from ..batch import Batch
from ..containers.arrow.files import open_arrow
from ..containers.opening import ARROW_SUFFIXES
from ..containers.tree import LongList, Tree
from ..items import fellows
from ..items.tree_source import TreeSource
from ..names import series
from ..scope import Scope
from ..source import Piece, reading

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WRITTEN_AS_FOLDER = re.compile(r"(part|data)-[0-9]|[0-9a-f]{8}-?([0-9a-f]{4}-?){3}[0-9a-f]{12}")


class Arrow(TreeSource):
    """A piece's `details` are the columns that its folders name, as `label=3` does."""

    kind = "arrow"
    suffixes = ARROW_SUFFIXES
    attachments = ("dataset_info.json", "state.json", "dataset_dict.json", "_metadata", "_common_metadata")
    least_task_size = 64 << 20

    def claims(self, path: Path) -> bool:
        if not super().claims(path) or path.name.startswith("_") or "_temporary" in path.parts:
            return False
        if path.suffix == ".arrow" and (saved := _saved_files(path.parent)):
            return path.name in saved
        # `datasets` keeps the results of map() beside a dataset's own files.
        return not re.fullmatch(r"cache-.*\.arrow", path.name)

    def dataset(self, path: Path) -> Path:
        if "=" in path.parent.name:
            return next(folder for folder in path.parents if "=" not in folder.name)
        as_folder = _WRITTEN_AS_FOLDER.match(path.name) or path.name in _saved_files(path.parent)
        return path.parent if as_folder else series(path)

    def order(self, path: Path) -> Any:
        return super().order(path.parent), _saved_files(path.parent).get(path.name, 0), super().order(path)

    def review(self, paths: Sequence[Path]) -> list[str]:
        for folder in dict.fromkeys(path.parent for path in paths if path.suffix == ".arrow"):
            for name in _saved_files(folder):
                if not (folder / name).exists():
                    raise ShardsetError(f"lists {name}, which is missing.", folder / "state.json")
        return []

    def relate(self, pieces: list[Piece], scope: Scope) -> list[Piece]:
        """As in pyarrow, a partition column is int32 if all its values can be, and otherwise text."""
        named = [_partitions(scope.below(piece.path)) for piece in pieces]
        texts = {key for pairs in named for key, text in pairs.items() if text is not None and not _is_int32(text)}
        typed = [{k: v if v is None or k in texts else np.int32(v) for k, v in pairs.items()} for pairs in named]
        pieces = [replace(piece, details=pairs) for piece, pairs in zip(pieces, typed, strict=True)]
        return fellows.with_notes(pieces, *fellows.ranges_in_names(self.ranged(pieces)))

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        tree = open_arrow(piece.path)

        def runs(start: int, stop: int | None) -> Iterator[Batch]:
            return (_with_partitions(batch, piece.details) for batch in tree.root.runs(start, stop))

        return replace(tree, root=LongList(runs, tree.root.count)) if piece.details else tree


def _partitions(path: Path) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in path.parent.parts if "=" in name)
    return {unquote(key): None if text == _NULL else unquote(text) for key, text in pairs}


def _is_int32(text: str) -> bool:
    return re.fullmatch(r"-?[0-9]{1,18}", text) is not None and -(2**31) <= int(text) < 2**31


def _with_partitions(batch: Batch, partitions: Mapping[str, Any]) -> Batch:
    """Some writers keep the column in the file too, with its own type."""
    count = max(batch.counts().values(), default=0)
    added = {key: value for key, value in partitions.items() if key not in batch.values}
    columns = {
        key: np.full(count, value) if type(value) is np.int32 else [value] * count for key, value in added.items()
    }
    return Batch({**batch.values, **columns}, batch.lengths)


def _saved_files(folder: Path) -> dict[str, int]:
    """The place of each file that `load_from_disk` would read there."""
    state = folder / "state.json"
    return _listed_in(state, state.stat().st_ctime_ns) if state.is_file() else {}


@functools.lru_cache(maxsize=8)
def _listed_in(path: Path, version: int) -> dict[str, int]:
    with reading(path):
        state = json.loads(path.read_bytes())
        files = state.get("_data_files", []) if isinstance(state, dict) else []
        if files and state.get("_indices_data_files"):
            raise ShardsetError("it selects rows through a file of indices. Load the dataset and save it again.")
        return {file["filename"]: place for place, file in enumerate(files)}
