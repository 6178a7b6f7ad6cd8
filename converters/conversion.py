"""`convert`: checks its arguments, plans, and hands over to the job."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..format import Store, UsageError
from ..format.commit.revision import Revision
from ..format.commit.staging import require_folder
from ..format.errors import StrPath
from ..format.spec.manifest import MANIFEST, is_dataset
from ..format.write.appending import check_mode
from ..format.write.shards import SHARD_SIZE
from .items.readings import check_one_reading
from .jobs.resuming import WorkFolder
from .jobs.running import Progress
from .jobs.workers import Workers
from .kinds.built_in import candidates
from .mapping.function import BATCH_SIZE, BatchFunction, UserFunction
from .mapping.tasks import MappedTask, mapped_tasks
from .options import Options
from .report import Report, Summary
from .rounds.appending import Extension, extension
from .scope import Scope, globs
from .source import Source
from .steps import allotting, discovery, grouping, planning
from .steps.from_datasets import allot_datasets
from .steps.record import Record
from .steps.targets import Target, check_destinations, estimate, make
from .steps.tasks import ConversionTask, fingerprint_of

logger = logging.getLogger("shardset")


def convert(
    sources: StrPath | Iterable[StrPath],
    dest: StrPath,
    *,
    kind: str | Source | None = None,
    map: BatchFunction | None = None,
    batch_size: int = BATCH_SIZE,
    select: str | None = None,
    ignore: str | Iterable[str] = (),
    attach: str | Iterable[str] = (),
    fields: Iterable[str] | None = None,
    rename: Mapping[str, str] | None = None,
    cast: Mapping[str, Any] | None = None,
    split_after: int | None = None,
    dtype: Any = None,
    shard_size: int = SHARD_SIZE,
    task_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    overwrite: bool = False,
    append: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Convert files or folders into a dataset at `dest`, or into one below it for each block or split they hold.

    `kind` is detected unless it is named, or is a `Source` of your own. Files that match a glob in `ignore` are set
    aside, and those in `attach` are copied into the dataset as they are. `fields`, `rename` and `cast` choose what is
    stored; `split_after` cuts token streams into documents; `dtype` is the type of raw tokens. Tasks of about
    `task_size` source bytes run on `workers` local processes, the Dask `scheduler` at an address, or any `executor`;
    the result is the same on all. After an interruption, the same call does only what is left.

    A source may also be a dataset. `map` takes up to `batch_size` items as a dict of lists, and returns one with any
    number of items. Only what it returns is stored, and `fields`, `rename` and `cast` apply to that.

    `append` converts only the files that a dataset at `dest` lacks, and adds their items after its own.
    """
    check_mode(append, overwrite)
    options = Options.of(fields, rename or {}, cast or {}, split_after, dtype)
    pool = Workers(workers, executor, scheduler)
    if shard_size < 1 or (task_size is not None and task_size < 1):
        raise UsageError("--shard-size and task_size are numbers of bytes above 0.")
    require_folder(dest)
    roots, dest = discovery.absolute(sources), Path(dest).resolve()
    _check_outside(dest, roots)
    scope = Scope(roots, globs(ignore), globs(attach))
    function = None if map is None else UserFunction(map, batch_size, pool)
    if any(root.is_dir() and is_dataset(root) for root in roots):
        allotment = allot_datasets(scope, function is not None, chooses=bool(kind or select or dtype))
    else:
        allotment = _allot_files(scope, kind, select, options.before_function() if function else options)
    source, fingerprint = allotment.found.source, fingerprint_of(allotment.found)

    def tasks(inputs: list[planning.Input]) -> list[ConversionTask]:
        if function:
            return mapped_tasks(
                MappedTask(source, fingerprint, inputs, options, shard_size, function=function), task_size
            )
        groups = planning.tasks_of(source, inputs, task_size, shard_size)
        return [ConversionTask(source, fingerprint, group, options, shard_size) for group in groups]

    def target(inventory: planning.Inventory) -> Target:
        path = dest if len(allotment.inventories) == 1 else (dest / inventory.name).resolve()
        _check_outside(path, roots)
        record = Record.of(allotment, inventory, path, options, select is not None, function.name if function else None)
        whole = Target(path, inventory, [], record)
        if not (append and (path / MANIFEST).exists()):
            return replace(whole, tasks=tasks(inventory.inputs))
        return extension(whole, Store(path) if dry_run else locks.enter_context(Revision(path)), source, tasks, pool)

    if function is None:
        pool = planning.suited_workers(pool, source, allotment.inventories)
        _check_options(options, [each for inventory in allotment.inventories for each in inventory.inputs], append)
    with ExitStack() as locks:
        targets = [target(inventory) for inventory in allotment.inventories]
        summaries = _run(dest, targets, pool, overwrite, dry_run, progress)
    if allotment.skipped:
        logger.warning("Not converted: %r", [str(path) for path in allotment.skipped])
    return Report(source.kind, summaries, allotment.skipped, allotment.unselected, allotment.found.ignored)


def _run(
    dest: Path, targets: Sequence[Target], pool: Workers, overwrite: bool, dry_run: bool, progress: Progress | None
) -> list[Summary]:
    busy, work = [target for target in targets if target.tasks], WorkFolder(dest)
    if dry_run or not work.path.exists():  # Otherwise the job checks, and clears what a killed one left.
        check_destinations(dest, targets, overwrite)
    elif not busy:
        with work.held():
            pass  # Leaving it clears the results of a job that was killed after its commit.
    done = list(map(estimate, busy)) if dry_run or not busy else make(dest, busy, pool, overwrite, progress)
    idle = (target.install_nothing() for target in targets if isinstance(target, Extension) and not target.tasks)
    summaries = {summary.path: summary for summary in (*done, *idle)}
    return [summaries[target.path] for target in targets]


def _allot_files(scope: Scope, kind: str | Source | None, select: str | None, options: Options) -> allotting.Allotment:
    found = discovery.find(scope, candidates(kind, options), named=kind is not None or options.dtype is not None)
    available = grouping.datasets_in(found, join_listed=select is None)
    allotment = allotting.allot(found, available, grouping.selected(available, select))
    if kind is None:
        datasets = [[each.piece for each in inventory.inputs] for inventory in allotment.inventories]
        check_one_reading(datasets, listed=not scope.folders)
    allotment.check_attached()
    return allotment


def _check_outside(dest: Path, roots: Sequence[Path]) -> None:
    for root in roots:
        if dest.is_relative_to(root):
            raise UsageError(f"lies in the source {root}, which is never written to. Choose a place outside.", dest)


def _check_options(options: Options, inputs: Sequence[planning.Input], append: bool) -> None:
    """Whatever can be refused before the work starts."""
    if not append and all(each.piece.fields is not None for each in inputs):
        options.check_names(dict.fromkeys(name for each in inputs for name in each.piece.fields or ()))
    for each in inputs if options.split_after is not None else ():
        if not each.piece.stream:
            raise UsageError(f"--split-after cuts streams of tokens, but {each.piece.path} already holds items.")
