"""Groups source files into datasets, and cuts each into tasks. A plan depends on the sources and options alone."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...format import ShardsetError, Store, UsageError
from ...format.errors import suggest
from ..jobs.cutting import default_task_size, grouped, ranges
from ..jobs.workers import Workers
from ..names import by_number
from ..report import Summary
from ..source import Piece, Source, reading
from .discovery import Found

Stamp = tuple[tuple[str, int, int, int], ...]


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

    @property
    def size(self) -> int:
        return sum(each.size for each in self.inputs)

    def summary(self, path: Path, store: Store, items: int | None, size: int, notes: Sequence[str] = ()) -> Summary:
        files, fields = [each.name for each in self.inputs], {name: f.describe() for name, f in store.fields.items()}
        return Summary(self.name, path, files, items, fields, self.size, size, [*self.notes, *notes])


def datasets_in(found: Found) -> dict[str, list[Path]]:
    """Each dataset's files, by a name that can serve as a folder's."""
    groups: dict[Path, list[Path]] = {}
    for path in found.files:
        groups.setdefault(found.source.dataset(path), []).append(path)
    shared = len(Path(os.path.commonpath(list(groups))).parts)
    named: dict[str, list[Path]] = {}
    for key in sorted(groups, key=by_number):
        name = "-".join(key.parts[shared:]) or key.name or "data"
        if name in named or name.startswith("."):
            raise ShardsetError(f"its dataset can't be called {name!r}. Convert it on its own.", groups[key][0])
        named[name] = groups[key]
    return named


def selected(datasets: dict[str, list[Path]], select: str | None) -> dict[str, list[Path]]:
    if select is None:
        return datasets
    if select not in datasets:
        raise UsageError(f"--select: the sources hold no dataset {select!r}.{suggest(select, datasets)}")
    return {select: datasets[select]}


def inventory_of(source: Source, name: str, files: Sequence[Path], roots: Sequence[Path]) -> Inventory:
    if set(files).isdisjoint(roots):
        notes = list(source.review(files))
    else:
        in_order = list(files) == sorted(files, key=source.order)
        notes = [] if in_order else ["The files are in the order given, which is not the order of their numbers."]
    base = Path(os.path.commonpath([path.parent for path in files]))
    inputs = [_input(source, path, base) for path in files]
    notes += [note for each in inputs for note in each.piece.notes]
    return Inventory(
        name, inputs, {as_text(path.relative_to(base)): path for path in attachments(source, files)}, notes
    )


def attachments(source: Source, files: Iterable[Path]) -> list[Path]:
    folders = dict.fromkeys(path.parent for path in files) if source.attachments else {}
    pattern = re.compile("|".join(map(fnmatch.translate, source.attachments)))
    found = (path for folder in folders for path in folder.iterdir() if pattern.match(path.name))
    return sorted((path for path in found if path.is_file() and not path.name.startswith(".")), key=by_number)


def unused(found: Found) -> list[Path]:
    """The files that belong to no dataset."""
    companions = (other for path in found.files for other in found.source.companions(path))
    used = {*companions, *attachments(found.source, found.files)}
    return [path for path in found.others if path not in used]


def stamp(source: Source, path: Path) -> Stamp:
    statuses = {str(file): file.stat() for file in (path, *filter(Path.exists, source.companions(path)))}
    return tuple((file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in statuses.items())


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
    copies = source.only_copies and all(each.piece.count is not None for each in inputs)
    return workers.for_copying(sum(each.size for each in inputs)) if copies else workers


def _input(source: Source, path: Path, base: Path) -> Input:
    with reading(path):
        before = stamp(source, path)
        size = sum(size for _, size, _, _ in before)
        return Input(source.inspect(path), as_text(path.relative_to(base)), size, before)
