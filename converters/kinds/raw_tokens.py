"""`train.bin`: bare tokens, as nanoGPT writes them. Nothing in the file says their type, so the user must."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...format import ShardsetError, UsageError
from ...format.dtypes import as_dtype
from ..containers.file_bytes import mapped, starts_with
from ..names import series
from ..source import Item, Piece, Source, stream_piece, stream_rows

FIELD = "sequence"
# llm.c and modded-nanogpt put 256 int32 before the tokens: a magic number, a version and the count.
HEADER_MAGICS = struct.pack("<ii", 20240520, 1), struct.pack("<ii", 20240801, 7)
HEADER_BYTES = 1024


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
        data, dtype = mapped(path), as_dtype(self.dtype)
        if starts_with(path, *HEADER_MAGICS):
            count, data = int.from_bytes(data[8:12], "little"), data[HEADER_BYTES:]
            if count * dtype.itemsize != len(data):
                raise ShardsetError(
                    f"its header says {count:,} tokens, but {len(data):,} bytes follow. "
                    f"It is cut short, or its type is not {dtype.name}."
                )
        if len(data) % dtype.itemsize:
            raise ShardsetError(f"its {len(data):,} bytes are no whole number of {dtype.name}. Check --dtype.")
        return {FIELD: np.frombuffer(data, dtype)}
