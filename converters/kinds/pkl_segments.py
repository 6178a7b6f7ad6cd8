"""`<name>_<i>.pkl`: segments of one token stream, each a pickled dict of 1-D tensors."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..batch import Batch, Item
from ..containers.file_bytes import starts_with
from ..containers.pickle import files as pickles
from ..source import Piece, Source, stream_piece, stream_rows
from .trees import entries_of, fields_of, items_of

FIELD = "sequence"
RUN = 1000
SHOWN = 12


class PklSegments(Source):
    kind = "pkl-segments"
    suffixes = (".pkl", ".pickle")
    only_copies = True

    def claims(self, path: Path) -> bool:
        return super().claims(path) or starts_with(path, *pickles.PICKLE)

    def review(self, paths: Sequence[Path]) -> Iterator[str]:
        names = [path.name for path in paths]
        if len(names) > SHOWN:
            names[SHOWN - 2 : -1] = ["..."]
        if len(names) > 1:
            yield f"The stream runs in this order: {', '.join(names)}. To choose another, list the files."

    def inspect(self, path: Path) -> Piece:
        value = next(pickles.load_in_runs(path, values=False))
        if entries_of(value) is not None:
            return Piece(path)
        return stream_piece(path, fields_of(value, FIELD))

    def read(self, piece: Piece) -> Iterator[Item | Batch]:
        return read_pickle(piece)


def read_pickle(piece: Piece) -> Iterator[Item | Batch]:
    runs = pickles.load_in_runs(piece.path, checksums=piece.start == 0)
    for value in runs:
        if (entries := entries_of(value)) is not None:
            for start in range(0, len(entries), RUN):
                yield from items_of(entries[start : start + RUN], FIELD)
        elif type(value) is list:
            yield fields_of(list(itertools.chain(value, *runs)), FIELD)
        else:
            yield stream_rows(piece, fields_of(value, FIELD))
