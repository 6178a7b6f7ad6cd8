"""`train.bin`: bare tokens, as nanoGPT writes them. Unless a header says their type, the user must."""

from pathlib import Path

from ...format import ShardsetError
from ...format.dtypes import as_dtype
from ..containers.file_bytes import starts_with
from ..containers.megatron_index import MAGIC, MegatronIndex, read_index
from ..containers.tokens import load_tokens
from ..containers.tree import Tree
from ..items.tree_source import TreeSource
from ..names import series
from ..source import Piece


class RawTokens(TreeSource):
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
            check_dtype(index, self.options.dtype)
            dtype = index.dtype
        return Tree(load_tokens(piece.path, dtype))


def check_dtype(index: MegatronIndex, given: str | None) -> None:
    if given not in (None, name := index.dtype.name):
        raise ShardsetError(f"its .idx says {name}, not {given}. Leave out --dtype; to change the type, use --cast.")
