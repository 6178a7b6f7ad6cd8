"""`train.bin`: bare tokens, as nanoGPT writes them. Nothing in the file says their type, so the user must."""

from collections.abc import Iterator
from pathlib import Path

from ...format import UsageError
from ...format.dtypes import as_dtype
from ..batch import Item
from ..containers.tokens import load_tokens
from ..names import series
from ..source import Piece, Source, stream_piece, stream_rows

FIELD = "sequence"


class RawTokens(Source):
    kind = "raw-tokens"
    suffixes = (".bin",)
    attachments = ("meta.pkl",)
    only_copies = True

    def __init__(self, dtype: str | None) -> None:
        self.dtype = dtype

    def companions(self, path: Path) -> list[Path]:
        return [path.with_name("meta.pkl")]  # So that it is not taken for a segment of tokens.

    def dataset(self, path: Path) -> Path:
        return series(path)

    def inspect(self, path: Path) -> Piece:
        return stream_piece(path, self._tokens(path))

    def read(self, piece: Piece) -> Iterator[Item]:
        yield stream_rows(piece, self._tokens(piece.path))

    def _tokens(self, path: Path) -> Item:
        if self.dtype is None:
            raise UsageError("raw tokens don't say their type, and it is never guessed. Give it: --dtype uint16, say.")
        return {FIELD: load_tokens(path, as_dtype(self.dtype))}
