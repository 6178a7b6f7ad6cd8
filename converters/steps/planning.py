"""Groups source files into datasets, and cuts each into tasks. A plan depends on the sources and options alone."""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...format import ShardsetError, UsageError
from ...format.errors import suggest
from ...format.write.shards import SHARD_SIZE
from ..names import by_number
from ..source import Piece, Source, reading
from .discovery import Found

TASKS_WANTED = 32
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
    name: str
    inputs: list[Input]
    attachments: dict[str, Path]
    notes: list[str]

    @property
    def size(self) -> int:
        return sum(each.size for each in self.inputs)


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


def plan(source: Source, name: str, files: Sequence[Path], roots: Sequence[Path]) -> Inventory:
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
    """Large files are cut and small ones grouped, so that tasks, and with them shards, are of a similar size."""
    if task_size is None:
        share = sum(each.size for each in inputs) // TASKS_WANTED
        task_size = min(max(share, source.least_task_size), max(shard_size, SHARD_SIZE))
    # Rows of a stream are joined again through the index, which needs every file to have the same 1-D fields.
    layouts = {(each.piece.stream, each.piece.count is None, frozenset(each.piece.fields or ())) for each in inputs}
    cut_streams &= len(layouts) == 1
    tasks: list[list[Input]] = []
    room = 0
    for whole in inputs:
        for each in [whole] if whole.piece.stream and not cut_streams else _cuts(whole, task_size):
            if not tasks or each.size > 2 * room:
                tasks.append([])
                room = task_size
            tasks[-1].append(each)
            room -= each.size
    return tasks


def _cuts(whole: Input, task_size: int) -> list[Input]:
    count = whole.piece.count or 0
    cuts = min(count, round(whole.size / task_size))
    if cuts < 2:
        return [whole]
    return [whole.cut(*ends) for ends in itertools.pairwise(count * cut // cuts for cut in range(cuts + 1))]


def _input(source: Source, path: Path, base: Path) -> Input:
    with reading(path):
        before = stamp(source, path)
        size = sum(size for _, size, _, _ in before)
        return Input(source.inspect(path), as_text(path.relative_to(base)), size, before)
