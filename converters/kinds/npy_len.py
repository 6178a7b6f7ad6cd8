"""`[<split>_]<rank>_<nshard>.npy` with `.len`: frames of features end to end, and each utterance's length as text."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...format import ShardsetError
from ..batch import Batch
from ..containers.npy import load_npy
from ..containers.text_tables import audio_root, count_lines, read_audio_files, read_labels, read_lengths
from ..containers.tree import LongList, Tree
from ..items.fields import transposed
from ..items.tree_source import TreeSource
from ..names import check_complete, closing_pair, without_counters
from ..scope import Scope
from ..source import Piece

FIELD = "features"
LABELLED_RUN = 1000
LEAST_ROWS_IN_A_RANGE = 8  # Fewer could fit a rank's numbers by chance.
_READERS: dict[str, Callable[[Path, int], Iterator[dict[str, Any]]]] = {".tsv": read_audio_files, ".km": read_labels}


class NpyLen(TreeSource):
    """A piece's `details` give, for fairseq's .tsv and .km, the utterance in them that is the piece's first."""

    kind = "npy-len"
    only_copies = True

    def claims(self, path: Path) -> bool:
        if path.suffix == ".len":
            return not path.with_suffix(".npy").exists()
        if path.suffix != ".npy":
            return False
        return any(map(Path.exists, self.companions(path))) or _is_named_as_rank(path)

    def companions(self, path: Path) -> list[Path]:
        return [path.with_suffix(".len"), path.with_suffix(".lengths")] if path.suffix == ".npy" else []

    def sidecars(self, path: Path) -> list[Path]:
        """A rank's own come before those of its split."""
        names = dict.fromkeys(stem + suffix for stem in (path.stem, self.label(path)) for suffix in _READERS)
        found = [sidecar for name in names if (sidecar := path.with_name(name)).is_file()]
        return [sidecar for sidecar in found if sidecar.suffix == ".km" or audio_root(sidecar) is not None]

    def dataset(self, path: Path) -> Path:
        return path.parent / without_counters(self.label(path))

    def label(self, path: Path) -> str:
        pair = closing_pair(path)
        return pair[0] if pair else path.stem

    def review(self, paths: Sequence[Path]) -> list[str]:
        for split in dict.fromkeys(map(self.label, paths)):
            ranks = {path: closing_pair(path) for path in paths if self.label(path) == split}
            if any(ranks.values()):
                check_complete(list(ranks), [pair[1:] if pair else (0, 1) for pair in ranks.values()])
        return []

    def inspect(self, path: Path) -> Piece:
        if path.suffix != ".npy":
            raise ShardsetError(f"there is no {path.stem}.npy beside it.", path)
        frames, lengths_path = load_npy(path), self._lengths_path(path)
        if not frames.ndim or frames.dtype.kind not in "biufc":
            raise ShardsetError(f"it holds {frames.dtype}{list(frames.shape)}, not rows of numbers.", path)
        count, total = _count_and_total(lengths_path)
        if total != len(frames):
            raise ShardsetError(
                f"lengths add up to {total:,} frames, but {path.name} has {len(frames):,}. "
                "The dump was probably interrupted; write both files again.",
                lengths_path,
            )
        return Piece(path, count, fields=[FIELD])

    def relate(self, pieces: list[Piece], scope: Scope) -> list[Piece]:
        firsts: dict[Path, dict[Path, int]] = {}
        related = []
        for piece in pieces:
            found = [sidecar for sidecar in self.sidecars(piece.path) if not scope.ignores(sidecar)]
            starts = {}
            for sidecar in {sidecar.suffix: sidecar for sidecar in reversed(found)}.values():
                firsts[sidecar] = firsts.get(sidecar) or self._firsts(sidecar, piece.path)
                if piece.path in firsts[sidecar]:
                    starts[sidecar] = firsts[sidecar][piece.path]
            roots = next(({"root": audio_root(sidecar)} for sidecar in starts if sidecar.suffix == ".tsv"), {})
            labelled = replace(piece, metadata=roots, fields=None, others=sorted(starts), details=starts)
            related.append(labelled if starts else piece)
        return related

    def open(self, piece: Piece, *, values: bool = True) -> Tree:
        return Tree(LongList(lambda start, stop: self._runs(piece, start, stop), piece.count))

    def _runs(self, piece: Piece, start: int, stop: int | None) -> Iterator[Batch]:
        starts: dict[Path, int] = piece.details or {}
        tables = [_READERS[path.suffix](path, starts[path] + start) for path in sorted(starts, reverse=True)]
        frames = load_npy(piece.path)
        for row, lengths in _blocks(self._lengths_path(piece.path), start, stop, LABELLED_RUN if tables else None):
            columns: dict[str, Any] = {FIELD: frames[row : row + sum(lengths)]}
            for table in tables:
                columns |= transposed(list(itertools.islice(table, len(lengths))))
            yield Batch(columns, {FIELD: np.array(lengths)})

    def _firsts(self, sidecar: Path, block: Path) -> dict[Path, int]:
        """Where each block starts in a sidecar. That is unknown while one of the blocks that share it is missing."""
        blocks = [block]
        if sidecar.stem != block.stem and (pair := closing_pair(block)):
            ranks = {other: closing_pair(other) for other in block.parent.glob("*.npy")}
            fellows = {other: each[1] for other, each in ranks.items() if each and each[::2] == pair[::2]}
            if sorted(fellows.values()) != list(range(len(fellows))) or len(fellows) != pair[2]:
                return {}
            blocks = sorted(fellows, key=fellows.__getitem__)
        *firsts, total = itertools.accumulate((_count_and_total(self._lengths_path(b))[0] for b in blocks), initial=0)
        lines, last_filled, filled = count_lines(sidecar)
        listed = filled - 1 if sidecar.suffix == ".tsv" else min(lines, max(last_filled, total))
        if listed != total:
            raise ShardsetError(
                f"it has {listed:,} utterances, but the features beside it have {total:,}. "
                "If it belongs to other data, set it aside with --ignore.",
                sidecar,
            )
        return dict(zip(blocks, firsts, strict=True))

    def _lengths_path(self, path: Path) -> Path:
        found = [other for other in self.companions(path) if other.exists()]
        if not found:
            raise ShardsetError(
                f"there is no {path.stem}.len beside it. "
                "For arrays without lengths, pass --from arrays or --from array-files.",
                path,
            )
        if len(found) > 1:
            raise ShardsetError(f"both {found[0].name} and {found[1].name} lie beside it. Move one away.", path)
        return found[0]


def _is_named_as_rank(path: Path) -> bool:
    """Such a file has lost its lengths, unless the numbers are the range of its rows, as in `emb_0_1000.npy`."""
    _, first, last = closing_pair(path) or ("", 0, 0)
    if last - first < LEAST_ROWS_IN_A_RANGE:
        return first < last
    return load_npy(path).shape[:1] not in [(last - first,), (last - first + 1,)]


def _count_and_total(path: Path) -> tuple[int, int]:
    count = total = 0
    for lengths in read_lengths(path):
        count, total = count + len(lengths), total + sum(lengths)
    return count, total


def _blocks(path: Path, start: int, stop: int | None, most: int | None) -> Iterator[tuple[int, list[int]]]:
    """The lengths of a range of utterances, some at a time, each with the row at which they start."""
    item = row = 0
    for block in read_lengths(path):
        step = most or max(len(block), 1)
        for run in (block[first : first + step] for first in range(0, len(block), step)):
            if stop is not None and stop <= item:
                return
            skipped = max(start - item, 0)
            if lengths := run[skipped : None if stop is None else stop - item]:
                yield row + sum(run[:skipped]), lengths
            item, row = item + len(run), row + sum(run)
