"""Tells the files that are new to a dataset from those that it holds, and refuses one of those that has changed.

A manifest holds no times. So a file is compared with its part, value by value, if the file system says that it was
touched after its round's shards were written.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...format import Part, ShardsetError, Violation
from ...format.errors import os_errors
from ...format.spec.manifest import MANIFEST
from ..jobs.running import Call, run_checks
from ..jobs.workers import Workers
from ..source import Source
from ..steps.planning import Input, as_text
from .checking import Check
from .ledger import Round

_CHANGED = " An append takes only new files: restore this one, set it aside with --ignore, or convert with --overwrite."
Held = list[tuple[Input, Part]]


class Sorted(NamedTuple):
    """`moved` has, by a round's number, the folder in which all its files lie now."""

    new: list[Input]
    moved: dict[int, Path]


def sort_out(source: Source, rounds: Sequence[Round], inputs: Sequence[Input], workers: Workers) -> Sorted:
    left = {as_text(each.piece.path): each for each in inputs}
    held, moved = [_take(each, each.folder, left) for each in rounds], {}
    for number, each in enumerate(rounds):
        if not held[number] and (folder := _found_again(source, each, left)):
            held[number], moved[number] = _take(each, folder, left), folder
    try:
        suspects = [own if n in moved else _suspects(rounds[n], own) for n, own in enumerate(held)]
        calls = [call for each in zip(rounds, held, suspects, strict=True) for call in _calls(source, *each)]
        run_checks(calls, workers, None)
    except ShardsetError as error:
        error.problem += _CHANGED
        raise
    return Sorted(list(left.values()), {n: moved[n] for n in moved if len(held[n]) == len(rounds[n].parts)})


def _take(each: Round, folder: Path, left: dict[str, Input]) -> Held:
    """Those of the files that are the round's if it lies in `folder`. They are then left no more."""
    pairs = zip(each.files(folder), each.parts, strict=True)
    return [(replace(left.pop(file), name=part.name), part) for file, part in pairs if file in left]


def _suspects(each: Round, held: Held) -> Held:
    if not held:
        return []
    written, is_copy = _written_at(each), each.record.map is None and each.record.options.split_after is None

    def is_suspect(file: Input, part: Part) -> bool:
        piece = file.piece
        is_counted = is_copy and piece.counts_items and not piece.stream and piece.count is not None
        is_touched = any(max(times) >= written for _, *times in file.stamp.values())
        return is_touched or (is_counted and piece.count != part.stop - part.start)

    return [pair for pair in held if is_suspect(*pair)]


def _calls(source: Source, each: Round, held: Held, suspects: Held) -> list[Call]:
    if not suspects:
        return []
    if _is_comparable(each, held):
        compared = suspects if each.record.options.split_after is None else held
        return list(Check(source, each, [file for file, _ in compared]).calls())
    for file, _ in suspects:
        if _is_newer(file, each):
            raise ShardsetError(f"was modified after it was converted into {each.store.path}.", file.piece.path)
    return []


def _is_comparable(each: Round, held: Held) -> bool:
    return each.record.map is None and (each.record.options.split_after is None or len(held) == len(each.parts))


def _found_again(source: Source, each: Round, left: dict[str, Input]) -> Path | None:
    """The folder to which a round's files have been moved or copied. Another day's may have the same names."""
    for folder in dict.fromkeys(_folders(each, left)):
        held = _take(each, folder, dict(left))
        if _is_comparable(each, held):
            probes = [pair for pair in held if pair[1].start < pair[1].stop]
            if any(_are_equal(source, each, held, probe) for probe in probes[:1] + probes[1:][-1:]):
                return folder
        elif not os.path.exists(each.folder / held[0][1].name) and not _is_newer(held[0][0], each):
            raise ShardsetError(
                f"may be the file {held[0][1].name} that {each.store.path} holds, which is no longer in {each.folder}, "
                "and they can't be compared. If it is new, `touch` it.",
                held[0][0].piece.path,
            )
    return None


def _folders(each: Round, left: dict[str, Input]) -> Iterator[Path]:
    """Those from which one of the files has the name of one of the round's parts."""
    names = {part.name for part in each.parts}
    depths = sorted({name.count("/") + 1 for name in names})
    for text, file in left.items():
        found = (depth for depth in depths if "/".join(text.split("/")[-depth:]) in names)
        yield from (file.piece.path.parents[depth - 1] for depth in found)


def _are_equal(source: Source, each: Round, held: Held, probe: tuple[Input, Part]) -> bool:
    try:
        for call in _calls(source, each, held, [probe]):
            call.run()
    except Violation:
        raise
    except ShardsetError:
        return False
    return True


def _is_newer(file: Input, each: Round) -> bool:
    return max(modified for _, modified, _ in file.stamp.values()) > _written_at(each)


def _written_at(each: Round) -> int:
    """When a shard with the round's first rows was written, in nanoseconds."""
    store = each.store
    with_rows = [(field, rows) for field in store.fields.values() if (rows := field.rows_of(each.items))]
    paths = [field.values.file_at(rows.start * field.row_size) for field, rows in with_rows if field.row_size]
    with os_errors(store.path, "read it"):
        return max(path.stat().st_mtime_ns for path in paths or [store.path / MANIFEST])
