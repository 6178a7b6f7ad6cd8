"""What goes into each dataset, and its tasks. A plan depends on the sources and options alone."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...format import Store
from ..jobs.cutting import default_task_size, grouped, ranges
from ..jobs.fingerprint import file_stamp
from ..jobs.workers import Workers
from ..names import by_number, check_series
from ..report import Summary
from ..source import Piece, Source, reading
from .discovery import Found

Stamp = dict[Path, list[int]]


@dataclass(frozen=True)
class Input:
    """A piece, with its part's name, its share of the source bytes, and a stamp that changes when its files do."""

    piece: Piece
    name: str
    size: int
    stamp: Stamp

    def cut(self, start: int, stop: int) -> "Input":
        count = self.piece.count or 1
        size = self.size * stop // count - self.size * start // count
        return replace(self, piece=replace(self.piece, start=start, stop=stop), size=size)


@dataclass(frozen=True)
class Inventory:
    """What goes into one dataset."""

    name: str
    inputs: list[Input]
    attachments: dict[str, Path]
    notes: list[str]
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return sum(each.size for each in self.inputs)

    def summary(self, path: Path, store: Store, items: int | None, size: int, notes: Sequence[str] = ()) -> Summary:
        files, fields = [each.name for each in self.inputs], {name: f.describe() for name, f in store.fields.items()}
        return Summary(self.name, path, files, items, fields, self.size, size, [*self.notes, *notes])


def inventory_of(found: Found, name: str, files: Sequence[Path]) -> Inventory:
    source = found.source
    if in_folders := found.scope.listed.isdisjoint(files):
        notes = list(check_series(files))
    else:
        in_order = list(files) == sorted(files, key=source.order)
        notes = [] if in_order else ["The files are in the order given, which is not the order of their numbers."]
    stamps, pieces = dict[Path, Stamp](), []
    for path in files:
        with reading(path):
            stamps[path] = stamp([path, *filter(Path.exists, source.companions(path))])
            pieces.append(source.inspect(path))
    pieces = source.relate(pieces, found.scope)
    notes += source.review([piece.path for piece in pieces]) if in_folders else ()
    base = Path(os.path.commonpath([piece.path.parent for piece in pieces]))
    inputs = [_input(piece, stamps[piece.path], base) for piece in pieces]
    notes += dict.fromkeys(note for piece in pieces for note in piece.notes)
    attached: dict[str, Path] = {}
    for path in sorted(own_attachments(found, files), key=lambda path: not path.is_relative_to(base)):
        name_attachment(attached, path.relative_to(base) if path.is_relative_to(base) else Path(path.name), path)
    return Inventory(name, inputs, attached, notes)


def own_attachments(found: Found, files: Iterable[Path]) -> list[Path]:
    """The files that the kind knows, beside these or in the source's folders above them."""
    source, scope = found.source, found.scope
    if not source.attachments:
        return []
    lowest = {path.parent: path for path in files}.values()
    folders = {folder for path in lowest for folder in path.parents[: len(scope.below(path).parts)]}
    pattern = re.compile("|".join(map(fnmatch.translate, source.attachments)))
    known = (path for folder in folders for path in folder.iterdir() if pattern.match(path.name) and path.is_file())
    return sorted((path for path in known if not path.name.startswith(".") and not scope.ignores(path)), key=by_number)


def with_attachments(inventory: Inventory, found: Found, paths: Iterable[Path]) -> Inventory:
    attached = dict(inventory.attachments)
    for path in paths:
        name_attachment(attached, found.scope.below(path), path)
    return replace(inventory, attachments=attached)


def name_attachment(attached: dict[str, Path], wanted: Path, path: Path) -> None:
    name = as_text(wanted)
    while attached.setdefault(name, path) != path:
        name = f"../{name}"


def stamp(paths: Iterable[Path]) -> Stamp:
    return {path: file_stamp(path) for path in paths}


def as_text(path: Path) -> str:
    """A path for the manifest, which must be valid UTF-8."""
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")


def tasks_of(
    source: Source, inputs: Sequence[Input], task_size: int | None, shard_size: int, cut_streams: bool = True
) -> list[list[Input]]:
    """The inputs of each task."""
    task_size = task_size or default_task_size(sum(each.size for each in inputs), source.least_task_size, shard_size)
    # Rows of a stream are joined again through the index, which needs every file to have the same 1-D fields.
    layouts = {(each.piece.stream, each.piece.count is None, frozenset(each.piece.fields or ())) for each in inputs}
    cut_streams &= len(layouts) == 1
    pieces = []
    for whole in inputs:
        cuts = ranges(whole.piece.count or 0, whole.size, task_size)
        stays_whole = len(cuts) == 1 or (whole.piece.stream and not cut_streams)
        pieces += [whole] if stays_whole else [whole.cut(*ends) for ends in cuts]
    return grouped(pieces, lambda each: each.size, task_size)


def suited_workers(workers: Workers, source: Source, inventories: Iterable[Inventory]) -> Workers:
    inputs = [each for inventory in inventories for each in inventory.inputs]
    pieces = [each.piece for each in inputs]
    copies = all(piece.count is not None and (source.only_copies or piece.layout.form == "columns") for piece in pieces)
    if copies:
        return workers.for_copying(sum(each.size for each in inputs))
    return workers.for_waiting() if source.only_waits else workers


def _input(piece: Piece, own: Stamp, base: Path) -> Input:
    others = stamp(piece.others)
    # The other files of a single item are its own. Those of many items are sidecars, which files may share.
    size = sum(size for size, _, _ in (own | others if piece.stream else own).values())
    return Input(piece, as_text(piece.path.relative_to(base)), size, own | others)
