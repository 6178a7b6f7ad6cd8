"""Files of bare tokens, with an index or without."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...format import ShardsetError
from ...format.dtypes import as_dtype
from ..batch import Batch
from ..containers.file_bytes import mapped, starts_with
from ..containers.tokens.files import load_tokens
from ..containers.tokens.megatron_index import MAGIC, OLD_MAGIC, STEP, MegatronIndex, read_index
from ..containers.tree import LongList, Tree
from ..items.tree_source import TreeSource
from ..names import series
from ..source import Piece

FIELD = "sequence"


class Megatron(TreeSource):
    """`<prefix>.bin` with `<prefix>.idx`: the indexed dataset of Megatron or fairseq, with one sequence to an item."""

    kind = "megatron"
    only_copies = True

    def claims(self, path: Path) -> bool:
        if path.suffix == ".idx":
            return starts_with(path, MAGIC) and not path.with_suffix(".bin").exists()
        index = path.with_suffix(".idx")
        # With --dtype, an index of some other program is only a file beside raw tokens.
        return (
            path.suffix == ".bin"
            and index.exists()
            and (not self.options.dtype or starts_with(index, MAGIC, OLD_MAGIC))
        )

    def companions(self, path: Path) -> list[Path]:
        return [path.with_suffix(".idx")] if path.suffix == ".bin" else []

    def dataset(self, path: Path) -> Path:
        return series(path)

    def inspect(self, path: Path) -> Piece:
        if path.suffix == ".idx":
            raise ShardsetError(f"there is no {path.stem}.bin beside it.")
        index = read_index(path.with_suffix(".idx"))
        _check_dtype(index, self.options.dtype)
        size, needed = path.stat().st_size, int(index.lengths.sum(dtype=np.int64)) * index.dtype.itemsize
        if size != needed:
            raise ShardsetError(f"it has {size:,} bytes, but its index describes {needed:,}. Write both files again.")
        return Piece(path, len(index.lengths), fields=list(_batch(index, mapped(path), 0, 0).values))

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        index, data = read_index(piece.path.with_suffix(".idx")), mapped(piece.path)

        def runs(first: int, stop: int | None) -> Iterator[Batch]:
            items = range(len(index.lengths))[first:stop]
            return (_batch(index, data, start, min(start + STEP, items.stop)) for start in items[::STEP])

        return Tree(LongList(runs, len(index.lengths)))


def _batch(index: MegatronIndex, data: memoryview, start: int, stop: int) -> Batch:
    tokens, lengths = index.sequences(data, start, stop)
    values = {FIELD: tokens}
    if index.documents is not None:
        values["meta/document"] = np.searchsorted(index.documents, np.arange(start, stop), "right") - 1
    if index.modes is not None:
        values["meta/mode"] = index.modes[start:stop]
    return Batch(values, {FIELD: lengths})


class RawTokens(TreeSource):
    """`train.bin`: bare tokens, as nanoGPT writes them. Unless a header says their type, the user must."""

    kind = "raw-tokens"
    suffixes = (".bin",)
    attachments = ("meta.pkl",)
    only_copies = True
    bare = "sequence"

    def companions(self, path: Path) -> list[Path]:
        return [path.with_name("meta.pkl")]  # So that it is not taken for a segment of tokens.

    def dataset(self, path: Path) -> Path:
        return series(path)

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        dtype = None if self.options.dtype is None else as_dtype(self.options.dtype)
        if (index_path := piece.path.with_suffix(".idx")).exists() and starts_with(index_path, MAGIC):
            index = read_index(index_path)
            _check_dtype(index, self.options.dtype)
            dtype = index.dtype
        return Tree(load_tokens(piece.path, dtype))


def _check_dtype(index: MegatronIndex, given: str | None) -> None:
    if given not in (None, name := index.dtype.name):
        raise ShardsetError(f"its .idx says {name}, not {given}. Leave out --dtype; to change the type, use --cast.")
