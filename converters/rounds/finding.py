"""Finds the files of every round again for `verify`, by where they lay: a later file may sort before an earlier one."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...format import ShardsetError, UsageError
from ..scope import Scope
from ..steps import allotting, grouping
from ..steps.allotting import Allotment
from ..steps.discovery import Found
from ..steps.planning import Input, Inventory, as_text
from .ledger import Round


class Located(NamedTuple):
    """A round, with where its sources and its files are now."""

    round: Round
    roots: list[Path]
    files: list[str]


def locate(rounds: Sequence[Round], given: Sequence[Path] | None) -> list[Located]:
    """The rounds that some sources stand for: those that lie in them, or else all, which have been moved there."""
    here = [Located(each, each.roots, each.files(each.folder)) for each in rounds]
    if given is None:
        return here
    roots = set(given)
    inside = [each for each in here if any(not roots.isdisjoint([root, *root.parents]) for root in _places(each))]
    if not inside:
        move = _mover(list(dict.fromkeys(root for each in here for root in each.roots)), given)
        return [Located(each, list(map(move, each.roots)), each.files(move(each.folder))) for each in rounds]
    is_as_recorded = roots == {root for each in inside for root in each.roots}
    return inside if is_as_recorded else [each._replace(roots=list(given)) for each in inside]


def allotments(located: Sequence[Located], find: Callable[[Scope], Found]) -> Iterator[Allotment]:
    """For each set of sources, its datasets that have a file of some round."""
    held, records = {file for each in located for file in each.files}, [each.round.record for each in located]
    ignore, attach = (
        tuple(dict.fromkeys(g for r in records for g in getattr(r, name))) for name in ("ignore", "attach")
    )
    for roots, record in {tuple(each.roots): each.round.record for each in located}.items():
        found = find(Scope(roots, ignore, attach))
        available = grouping.datasets_in(found, join_listed=record.rules > 0 and not record.selected)
        chosen = [name for name, files in available.items() if not held.isdisjoint(map(as_text, files))]
        yield allotting.allot(found, available, chosen)


def inputs_by_round(located: Sequence[Located], inventories: Sequence[Inventory]) -> list[list[Input]]:
    """Each round's files, by the names of its parts. Every file must be some round's."""
    found = {as_text(each.piece.path): each for inventory in inventories for each in inventory.inputs}
    result = []
    for each in located:
        for file, part in zip(each.files, each.round.parts, strict=True):
            if file not in found:
                cause = f"has the part {part.name!r}, but the sources have no such file: {file}."
                raise ShardsetError(cause, each.round.store.path)
        result.append([replace(found[f], name=p.name) for f, p in zip(each.files, each.round.parts, strict=True)])
    if new := found.keys() - {file for each in located for file in each.files}:
        raise ShardsetError("is in the sources, but in no dataset. Add it with --append.", found[min(new)].piece.path)
    return result


def _places(each: Located) -> list[Path]:
    return [*each.roots, *map(Path, each.files[:1])]


def _mover(old: Sequence[Path], new: Sequence[Path]) -> Callable[[Path], Path]:
    """Pairs the sources in order, or else takes a single new one for the folder that holds them all."""
    if len(old) != len(new):
        if len(new) > 1 or not new[0].is_dir():
            raise UsageError(f"It was converted from {len(old)} sources. Name each in order, or a folder with all.")
        old = [Path(os.path.commonpath(old))]
    # The folder of parts that were listed one by one lies above its sources.
    pairs = [*zip(old, new, strict=True), (_above(old), _above(new))]

    def move(path: Path) -> Path:
        return next((to / path.relative_to(at) for at, to in pairs if path.is_relative_to(at)), path)

    return move


def _above(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))
