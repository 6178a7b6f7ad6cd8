"""`[<split>_]<rank>_<nshard>.npy` with `.len`: frames of features end to end, and each utterance's length as text."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...format import ShardsetError
from ..batch import Batch
from ..containers.lengths import read_lengths
from ..containers.npy import load_npy
from ..names import check_complete
from ..source import Piece, Source

FIELD = "features"
_NAME = re.compile(r"(?:(.*)_)?([0-9]+)_([0-9]+)")


class NpyLen(Source):
    kind = "npy-len"
    only_copies = True

    def claims(self, path: Path) -> bool:
        if path.suffix == ".len":
            return not path.with_suffix(".npy").exists()
        if path.suffix != ".npy":
            return False
        match = _NAME.fullmatch(path.stem)
        # A rank's name marks a file that has lost its lengths.
        return any(map(Path.exists, self.companions(path))) or bool(match and int(match[2]) < int(match[3]))

    def companions(self, path: Path) -> list[Path]:
        return [path.with_suffix(".len"), path.with_suffix(".lengths")] if path.suffix == ".npy" else []

    def dataset(self, path: Path) -> Path:
        match = _NAME.fullmatch(path.stem)
        return path.parent / (match[1] or "" if match else path.stem)

    def review(self, paths: Sequence[Path]) -> list[str]:
        matches = [_NAME.fullmatch(path.stem) for path in paths]
        if any(matches):
            check_complete(paths, [(int(match[2]), int(match[3])) if match else (0, 1) for match in matches])
        return []

    def inspect(self, path: Path) -> Piece:
        if path.suffix != ".npy":
            raise ShardsetError(f"there is no {path.stem}.npy beside it.", path)
        rows, lengths_path = len(load_npy(path)), self._lengths_path(path)
        count = total = 0
        for lengths in read_lengths(lengths_path):
            count, total = count + len(lengths), total + sum(lengths)
        if total != rows:
            raise ShardsetError(
                f"lengths add up to {total:,} frames, but {path.name} has {rows:,}. "
                "The dump was probably interrupted; write both files again.",
                lengths_path,
            )
        return Piece(path, count, fields=[FIELD])

    def read(self, piece: Piece) -> Iterator[Batch]:
        frames, item, row = load_npy(piece.path), 0, 0
        for block in read_lengths(self._lengths_path(piece.path)):
            start, stop = max(piece.start - item, 0), None if piece.stop is None else piece.stop - item
            if stop is not None and stop <= 0:
                return
            if lengths := block[start:stop]:
                first = row + sum(block[:start])
                yield Batch({FIELD: frames[first : first + sum(lengths)]}, {FIELD: np.array(lengths)})
            item, row = item + len(block), row + sum(block)

    def _lengths_path(self, path: Path) -> Path:
        found = [other for other in self.companions(path) if other.exists()]
        if not found:
            raise ShardsetError(
                f"there is no {path.stem}.len beside it. For arrays without lengths, pass --from arrays.", path
            )
        if len(found) > 1:
            raise ShardsetError(f"both {found[0].name} and {found[1].name} lie beside it. Move one away.", path)
        return found[0]
