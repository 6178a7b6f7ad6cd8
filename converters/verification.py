"""`verify`: shows that a dataset holds everything that its sources do, so that they can be deleted."""

import filecmp
import functools
import itertools
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..format import ShardsetError, Store, UsageError, Violation
from ..format.errors import StrPath
from ..format.spec.manifest import MANIFEST
from ..format.write.shards import SHARD_SIZE
from ..format.write.values import plain_metadata
from .checks.files import FilePart, compare_files
from .checks.streams import compare_streams
from .checks.values import OtherNumber
from .jobs.running import Call, Progress, run_checks
from .jobs.workers import Workers
from .kinds.arrays import Arrays
from .kinds.built_in import NAMED, candidates
from .kinds.datasets import Datasets
from .names import by_number, some_of
from .report import Report, Summary
from .scope import Scope, globs
from .source import Source, reading
from .steps import allotting, discovery, documents, grouping, planning
from .steps.planning import Inventory
from .steps.record import RULES, Record


def verify(
    dest: StrPath,
    sources: StrPath | Iterable[StrPath] | None = None,
    *,
    kind: str | Source | None = None,
    ignore: str | Iterable[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Report:
    """Raise at the first value of the sources that `dest` lacks, or at a file that is in no dataset.

    `dest` is a dataset, or the folder of several that one conversion made. `sources` default to where they lay,
    seen from `dest`, at the conversion. `kind` is needed only for a `Source` of your own. `ignore` sets aside more
    files than the conversion did.
    """
    dest, pool = Path(dest).resolve(), Workers(workers, executor, scheduler)
    below = [] if (dest / MANIFEST).exists() else [path.parent for path in dest.glob(f"[!.]*/{MANIFEST}")]
    # Comparing finds all that page sums would, and can say which value it is.
    stores = [Store(path, check=False) for path in sorted(below, key=by_number) or [dest]]
    records = list(map(Record.read, stores))
    record = records[0]
    for store, each in zip(stores, records, strict=True):
        _check_is_a_copy(store, each)
    roots = _recorded_roots(stores[0], record) if sources is None else discovery.absolute(sources)
    source = _source(kind, record, dest)
    # A file that the dataset holds is compared even if it matches what is ignored now.
    aside, held = Scope(roots, globs(ignore)), {Path(part.name).name for store in stores for part in store.parts}
    with _blaming_the_rules(record):
        found = discovery.find(Scope(roots, record.ignore, record.attach), [source], named=True)
        found = found.without(lambda path: aside.ignores(path) and planning.as_text(Path(path.name)) not in held)
        available = grouping.datasets_in(found, join_listed=record.rules > 0 and not record.selected)
        allotment = allotting.allot(found, available, _names(dest, records, list(available), bool(below)))
        checks = [Check(source, *each) for each in zip(stores, records, allotment.inventories, strict=True)]
        pool = planning.suited_workers(pool, source, allotment.inventories)
        run_checks([call for check in checks for call in check.calls()], pool, progress)
    ignored = [path for path in allotment.skipped if aside.ignores(path)]
    skipped = [path for path in allotment.skipped if not aside.ignores(path)]
    _check_nothing_is_left([path for path in skipped if path.is_file()], aside)
    return Report(
        source.kind, [check.summary() for check in checks], skipped, allotment.unselected, found.ignored + ignored
    )


@dataclass(frozen=True)
class Check:
    source: Source
    store: Store
    record: Record
    inventory: Inventory

    def calls(self) -> Iterator[Call]:
        self._check_parts()
        self._check_attachments()
        inputs, arguments = self.inventory.inputs, (self.source, self.store, self.record.options)
        # A dataset from before layouts were recorded is held to those of today.
        layouts = list(self.record.part_layouts()) or [each.piece.layout for each in inputs]
        if len(layouts) != len(inputs):
            raise ShardsetError(f"records {len(layouts):,} files, but has {len(inputs):,} parts.", self.store.path)
        places = {part.name: (part, layout) for part, layout in zip(self.store.parts, layouts, strict=True)}
        if self.record.options.split_after is not None:
            files = [FilePart(each.piece, *places[each.name]) for each in inputs]
            yield Call(self.inventory.size, functools.partial(compare_streams, *arguments, files))
            yield Call(0, functools.partial(_check_documents, self.store, self.record))
            return
        reached = dict.fromkeys(places, 0)
        for group in planning.tasks_of(self.source, inputs, None, SHARD_SIZE, cut_streams=False):
            files = []
            for each in group:
                piece, start, stop = each.piece, reached[each.name], None
                if piece.stop is not None and piece.stop != piece.count:
                    with reading(piece.path):
                        stop = reached[each.name] = start + self.source.items_between(piece, piece.start, piece.stop)
                files.append(FilePart(piece, *places[each.name], start, stop))
            yield Call(sum(each.size for each in group), functools.partial(compare_files, *arguments, files))

    def summary(self) -> Summary:
        options = self.record.options
        notes = [] if options.fields is None else ["Only the fields chosen with --fields were converted."]
        notes += [f"Compared after the cast to {dtype}: {name}." for name, dtype in options.declared().items()]
        return self.inventory.summary(self.store.path, self.store, len(self.store), self.store.nbytes, notes)

    def _check_parts(self) -> None:
        where, end = self.store.path, 0
        for each, part in itertools.zip_longest(self.inventory.inputs, self.store.parts):
            if each is None:
                raise ShardsetError(f"has the part {part.name!r}, but the sources have no such file.", where)
            if part is None or part.name != each.name or part.start != end:
                found = "nothing" if part is None else repr(part.name)
                raise ShardsetError(f"comes next in the sources, but {where} has {found} there.", each.piece.path)
            metadata = plain_metadata(each.piece.metadata)
            keys = metadata.keys() | part.metadata.keys() if self.record.rules else metadata.keys() - {"types"}
            for key in sorted(keys):
                if (ours := metadata.get(key)) != (theirs := part.metadata.get(key)):
                    cause = f"has {key!r} as {ours!r:.80}, but {where} says {theirs!r:.80}."
                    raise ShardsetError(cause, each.piece.path)
            end = part.stop
        if end != len(self.store):
            raise ShardsetError(f"item {end:,} comes from no source file.", where)

    def _check_attachments(self) -> None:
        stored = self.store.attachments
        for name, path in self.inventory.attachments.items():
            with reading(path):
                if name not in stored or not filecmp.cmp(path, stored[name], shallow=False):
                    raise ShardsetError(f"its copy in {self.store.path} is missing or differs.")


def _check_is_a_copy(store: Store, record: Record) -> None:
    if record.map is not None:
        raise ShardsetError(
            f"holds what the function {record.map} made of its sources, and not their own values, so it can't be "
            "verified. Keep the originals. `shardset validate` checks the dataset on its own.",
            store.path,
        )
    if record.kind == Datasets.kind:
        raise ShardsetError(
            "was made from other datasets, and verify compares only with files. Keep those.", store.path
        )


def _recorded_roots(store: Store, record: Record) -> list[Path]:
    roots = [Path(os.path.normpath(store.path / source)) for source in record.sources]
    for root in roots:
        if not root.exists():
            raise UsageError(f"its source is no longer at {root}. Name it: shardset verify DEST SOURCE", store.path)
    return discovery.absolute(roots)


def _source(kind: str | Source | None, record: Record, dest: Path) -> Source:
    if kind is None and record.kind not in NAMED:
        raise UsageError(
            "was made by a source of your own, which only you can give. In Python, pass the same one: "
            f"verify({str(dest)!r}, kind={record.source_class or 'YourSource'}(...))",
            dest,
        )
    if (kind or record.kind) == Arrays.kind and not record.any_container:
        return Arrays(record.options)
    return candidates(kind or record.kind, record.options)[0]


def _names(dest: Path, records: Sequence[Record], available: Sequence[str], is_parent: bool) -> list[str]:
    """The datasets in the sources that `dest` stands for. Any other must be beside it, or have been set aside."""
    names = list(available) if len(available) == len(records) == 1 else [record.dataset for record in records]
    if missing := set(names) - set(available):
        raise ShardsetError(f"the sources hold no dataset {min(missing)!r}, only {some_of(available)}.", dest)
    may_be_selected = not is_parent and (records[0].selected or not records[0].rules)
    for name in sorted(set(available) - set(names)):
        if not may_be_selected and (is_parent or not _is_converted(dest.parent / name, name)):
            raise ShardsetError(f"lacks the dataset {name!r} that the sources hold.", dest)
    return names


def _is_converted(path: Path, name: str) -> bool:
    with suppress(ShardsetError):
        return Record.read(Store(path)).dataset == name
    return False


@contextmanager
def _blaming_the_rules(record: Record) -> Iterator[None]:
    """A file that is laid out otherwise than an old dataset says need not have changed: the rules may have."""
    try:
        yield
    except ShardsetError as error:
        if record.rules < RULES and not isinstance(error, OtherNumber | Violation):
            error.problem += (
                " Release 0.1.0 made this dataset, under rules for files, items and shapes that have since changed. "
                "If the sources are as they were, convert them again with --overwrite before you delete them."
            )
        raise


def _check_nothing_is_left(files: Sequence[Path], scope: Scope) -> None:
    if files:
        names = [scope.below(path).as_posix() for path in files]
        raise ShardsetError(
            f"is in no dataset{f', nor are {some_of(names[1:])}' if names[1:] else ''}; all else is equal. "
            f"To keep it, convert again with --overwrite --attach {shlex.quote(names[0])}. "
            f"To let it go, verify with --ignore {shlex.quote(names[0])}. Both take globs.",
            files[0],
        )


def _check_documents(store: Store, record: Record) -> None:
    for name, leader in documents.leaders(store, record.options).items():
        item = 0
        for lengths in documents.lengths(store, leader, record.options.split_after or 0):
            if not np.array_equal(lengths, store.lengths(name, item, item + len(lengths))):
                raise ShardsetError(f"from item {item:,} on, the field {name!r} is not cut at the token.", store.path)
            item += len(lengths)
