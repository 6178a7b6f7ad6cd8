"""Tells the files that are new to a dataset from those that it holds, and refuses one of those that has changed.

A manifest holds the files' sizes, but no times. So a file is compared with its part if its size is another, or if the
file system says that it was touched after its round's shards were written.
"""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ...format import Part, ShardsetError, Violation
from ...format.errors import os_errors
from ...format.spec.manifest import MANIFEST
from ..jobs.running import Call, run_checks
from ..jobs.workers import Workers
from ..source import Source
from ..steps.checksums import CHECKSUM, checksum_of
from ..steps.planning import Input, as_text
from .checking import Check
from .ledger import Round

_CHANGED = " An append takes only new files: restore this one, set it aside with --ignore, or convert with --overwrite."
FileChecksum = Callable[[tuple[Path, ...]], int]


class Sorted(NamedTuple):
    """`moved` has, by a round's number, the folder in which all its files lie now."""

    new: list[Input]
    moved: dict[int, Path]


class _Pair(NamedTuple):
    """A file, with the part that it was converted to, and its size then if that was recorded."""

    file: Input
    part: Part
    size: int | None

    @property
    def has_other_size(self) -> bool:
        return self.size not in (None, self.file.size)


def sort_out(source: Source, rounds: Sequence[Round], inputs: Sequence[Input], workers: Workers) -> Sorted:
    left = {as_text(each.piece.path): each for each in inputs}
    held = [_Held.among(left, source, each, each.folder).taken_from(left) for each in rounds]
    checksum = functools.cache(checksum_of)  # Each day's file may be held against all earlier ones of its name.
    for number, each in enumerate(held):
        if not each.pairs and (found := _found_again(each, left, checksum)):
            held[number] = found.taken_from(left)
    try:
        run_checks([call for each in held for call in each.calls(each.suspects())], workers, None)
    except ShardsetError as error:
        error.problem += _CHANGED
        raise
    moved = {number: each.folder for number, each in enumerate(held) if each.has_moved and each.is_whole}
    return Sorted(list(left.values()), moved)


@dataclass(frozen=True)
class _Held:
    """Those of the sources' files that are a round's, if it lies in `folder`."""

    source: Source
    round: Round
    folder: Path
    pairs: list[_Pair]

    @classmethod
    def among(cls, files: dict[str, Input], source: Source, each: Round, folder: Path) -> "_Held":
        sizes = dict(enumerate(each.record.sizes))
        named = enumerate(zip(each.files(folder), each.parts, strict=True))
        pairs = [_Pair(replace(files[f], name=part.name), part, sizes.get(n)) for n, (f, part) in named if f in files]
        return cls(source, each, folder, pairs)

    def taken_from(self, files: dict[str, Input]) -> "_Held":
        for pair in self.pairs:
            del files[as_text(pair.file.piece.path)]
        return self

    @property
    def has_moved(self) -> bool:
        return self.folder != self.round.folder

    @property
    def is_whole(self) -> bool:
        return len(self.pairs) == len(self.round.parts)

    @property
    def is_mapped(self) -> bool:
        return self.round.record.map is not None

    @property
    def is_cut(self) -> bool:
        """Documents may run on from file to file, so that the files can only be compared all together."""
        return self.round.record.options.split_after is not None

    def suspects(self) -> list[_Pair]:
        return self.pairs if self.has_moved else list(filter(self._is_suspect, self.pairs))

    def calls(self, suspects: Sequence[_Pair], checksum: FileChecksum = checksum_of) -> list[Call]:
        """Each raises an error if it finds that a file has changed."""
        dataset = self.round.store.path
        if self.is_mapped:
            return [Call(pair.file.size, functools.partial(_check_sum, pair, dataset, checksum)) for pair in suspects]
        if self.is_cut and not self.is_whole:
            for pair in suspects:
                if pair.has_other_size or self.is_newer(pair.file):
                    raise _modified(pair.file, dataset)
            return []
        compared = [pair.file for pair in (self.pairs if self.is_cut else suspects)]
        return list(Check(self.source, self.round, compared).calls()) if suspects else []

    def is_newer(self, file: Input) -> bool:
        return max(modified for _, modified, _ in file.stamp.values()) > self._written_at

    def _is_suspect(self, pair: _Pair) -> bool:
        piece, items = pair.file.piece, pair.part.stop - pair.part.start
        is_counted = piece.counts_items and not (piece.stream or self.is_mapped or self.is_cut)
        is_touched = any(max(times) >= self._written_at for _, *times in pair.file.stamp.values())
        return is_touched or pair.has_other_size or (is_counted and piece.count not in (None, items))

    @functools.cached_property
    def _written_at(self) -> int:
        """When a shard with the round's first rows was written, in nanoseconds."""
        store = self.round.store
        with_rows = [(field, rows) for field in store.fields.values() if (rows := field.rows_of(self.round.items))]
        paths = [field.values.file_at(rows.start * field.row_size) for field, rows in with_rows if field.row_size]
        with os_errors(store.path, "read it"):
            return max(path.stat().st_mtime_ns for path in paths or [store.path / MANIFEST])


def _found_again(lost: _Held, left: dict[str, Input], checksum: FileChecksum) -> _Held | None:
    """A round's files in the folder to which they have been moved or copied. Another day's may have the same names."""
    for folder in dict.fromkeys(_folders(lost.round, left)):
        held = _Held.among(left, lost.source, lost.round, folder)
        if held.is_cut and not held.is_whole:
            _refuse_if_moved(held)
        elif any(_is_unchanged(held, probe, checksum) for probe in _probes(held)):
            return held
    return None


def _folders(each: Round, left: dict[str, Input]) -> Iterator[Path]:
    """Those from which one of the files has the name of one of the round's parts."""
    names = {part.name for part in each.parts}
    depths = sorted({name.count("/") + 1 for name in names})
    for text, file in left.items():
        found = (depth for depth in depths if "/".join(text.split("/")[-depth:]) in names)
        yield from (file.piece.path.parents[depth - 1] for depth in found)


def _probes(held: _Held) -> list[_Pair]:
    """The first and the last file that hold anything."""
    full = [pair for pair in held.pairs if (pair.size if held.is_mapped else pair.part.start < pair.part.stop)]
    return full if len(full) < 2 else [full[0], full[-1]]


def _is_unchanged(held: _Held, probe: _Pair, checksum: FileChecksum) -> bool:
    try:
        for call in held.calls([probe], checksum):
            call.run()
    except Violation:
        raise
    except ShardsetError:
        return False
    return True


def _refuse_if_moved(held: _Held) -> None:
    """For files that can't be compared."""
    (file, part, _), each = held.pairs[0], held.round
    if not (os.path.exists(each.folder / part.name) or held.pairs[0].has_other_size or held.is_newer(file)):
        raise ShardsetError(
            f"may be the file {part.name} that {each.store.path} holds, which is no longer in {each.folder}, "
            "and they can't be compared. If it is new, `touch` it.",
            file.piece.path,
        )


def _check_sum(pair: _Pair, dataset: Path, checksum: FileChecksum) -> None:
    if pair.has_other_size or checksum(tuple(pair.file.stamp)) != pair.part.metadata.get(CHECKSUM):
        raise _modified(pair.file, dataset)


def _modified(file: Input, dataset: Path) -> ShardsetError:
    return ShardsetError(f"was modified after it was converted into {dataset}.", file.piece.path)
