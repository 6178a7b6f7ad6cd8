"""`verify`: reads the sources again, and compares them with the dataset that was made from them."""

import filecmp
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..format import Part, ShardsetError, Store, UsageError
from ..format.errors import StrPath
from ..format.spec.manifest import MANIFEST
from ..format.write.shards import SHARD_SIZE
from ..format.write.writer import plain_metadata
from .batch import Batch
from .jobs.running import Call, Progress, run_checks
from .jobs.workers import Workers
from .kinds.built_in import candidates
from .names import by_number
from .options import Options
from .report import Report, Summary
from .source import Source, reading
from .steps import discovery, documents, planning
from .steps.comparison import Comparison
from .steps.planning import Input, Inventory
from .steps.record import Record


def verify(
    dest: StrPath,
    sources: StrPath | Iterable[StrPath] | None = None,
    *,
    kind: str | Source | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Report:
    """Compare every value, part and attachment of `dest` with its sources, and raise at the first that differs.

    `dest` is a dataset, or the folder of several that one conversion made. `sources` default to where they lay,
    seen from `dest`, at the conversion. `kind` is needed only for a `Source` of your own.
    """
    dest, pool = Path(dest).resolve(), Workers(workers, executor, scheduler)
    below = [] if (dest / MANIFEST).exists() else [path.parent for path in dest.glob(f"[!.]*/{MANIFEST}")]
    stores = [Store(path) for path in sorted(below, key=by_number) or [dest]]
    records = list(map(Record.read, stores))
    roots = _recorded_roots(stores[0], records[0]) if sources is None else discovery.absolute(sources)
    found = discovery.find(roots, candidates(kind or records[0].kind, records[0].options.dtype))
    available = planning.datasets_in(found)
    names = [next(iter(available))] if len(available) == len(stores) == 1 else [record.dataset for record in records]
    unselected = [name for name in available if name not in names]
    if below and unselected:
        raise ShardsetError(f"lacks the dataset {unselected[0]!r} that the sources hold.", dest)
    if missing := [name for name in names if name not in available]:
        raise ShardsetError(f"the sources hold no dataset {missing[0]!r}, only {', '.join(available)}.", dest)
    checks = [
        Check(found.source, store, record.options, planning.inventory_of(found.source, name, available[name], roots))
        for name, store, record in zip(names, stores, records, strict=True)
    ]
    pool = planning.suited_workers(pool, found.source, [check.inventory for check in checks])
    run_checks([call for check in checks for call in check.calls()], pool, progress)
    return Report(found.source.kind, [check.summary() for check in checks], planning.unused(found), unselected)


@dataclass(frozen=True)
class Check:
    source: Source
    store: Store
    options: Options
    inventory: Inventory

    def calls(self) -> Iterator[Call]:
        self._check_files()
        arguments = self.source, self.store, self.options
        if self.options.split_after is not None:
            yield Call(self.inventory.size, functools.partial(_compare_documents, *arguments, self.inventory.inputs))
            return
        parts = {part.name: part for part in self.store.parts}
        for inputs in planning.tasks_of(self.source, self.inventory.inputs, None, SHARD_SIZE, cut_streams=False):
            pairs = [(each, parts[each.name]) for each in inputs]
            yield Call(sum(each.size for each in inputs), functools.partial(_compare_items, *arguments, pairs))

    def summary(self) -> Summary:
        notes = [] if self.options.fields is None else ["Only the fields chosen with --fields were converted."]
        notes += [f"Compared after the cast to {dtype}: {name}." for name, dtype in self.options.declared().items()]
        return self.inventory.summary(self.store.path, self.store, len(self.store), self.store.nbytes, notes)

    def _check_files(self) -> None:
        where, end = self.store.path, 0
        for each, part in itertools.zip_longest(self.inventory.inputs, self.store.parts):
            if each is None:
                raise ShardsetError(f"has the part {part.name!r}, but the sources have no such file.", where)
            if part is None or part.name != each.name or part.start != end:
                found = "nothing" if part is None else repr(part.name)
                raise ShardsetError(f"comes next in the sources, but {where} has {found} there.", each.piece.path)
            if part.metadata != plain_metadata(each.piece.metadata):
                raise ShardsetError(f"has {each.piece.metadata}, but {where} says {part.metadata}.", each.piece.path)
            end = part.stop
        if end != len(self.store):
            raise ShardsetError(f"item {end:,} comes from no source file.", where)
        stored = self.store.attachments
        for name, path in self.inventory.attachments.items():
            with reading(path):
                if name not in stored or not filecmp.cmp(path, stored[name], shallow=False):
                    raise ShardsetError(f"its copy in {where} is missing or differs.")


def _recorded_roots(store: Store, record: Record) -> list[Path]:
    roots = [Path(os.path.normpath(store.path / source)) for source in record.sources]
    for root in roots:
        if not root.exists():
            raise UsageError(f"its source is no longer at {root}. Name it: shardset verify DEST SOURCE", store.path)
    return discovery.absolute(roots)


def _compare_items(source: Source, store: Store, options: Options, pairs: Sequence[tuple[Input, Part]]) -> None:
    for each, part in pairs:
        piece = each.piece
        stop = part.stop if piece.stop in (None, piece.count) else min(part.stop, part.start + (piece.stop or 0))
        comparison = Comparison(store, options, part.start + piece.start, stop)
        with reading(piece.path):
            for chunk in source.read(piece):
                comparison.check(chunk)
            if comparison.item != stop:
                raise ShardsetError(f"it has no item to match item {comparison.item:,} of {store.path}.")


def _compare_documents(source: Source, store: Store, options: Options, inputs: Sequence[Input]) -> None:
    comparison, positions = Comparison(store, options, 0, len(store)), dict[str, int]()
    for each in inputs:
        with reading(each.piece.path):
            for chunk in source.read(each.piece):
                comparison.check_rows(chunk.values if isinstance(chunk, Batch) else chunk, positions)
    for name, leader in documents.leaders(store, options).items():
        if positions.get(name, 0) != len(store.fields[name].values):
            raise ShardsetError(f"the field {name!r} has more rows than the sources.", store.path)
        item = 0
        for lengths in documents.lengths(store, leader, options.split_after or 0):
            if not np.array_equal(lengths, store.lengths(name, item, item + len(lengths))):
                raise ShardsetError(f"from item {item:,} on, the field {name!r} is not cut at the token.", store.path)
            item += len(lengths)
