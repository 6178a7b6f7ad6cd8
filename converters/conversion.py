"""`convert`: checks its arguments, plans, and hands over to the job."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from ..format import UsageError
from ..format.errors import StrPath
from ..format.write.shards import SHARD_SIZE
from .items.fellows import check_one_reading
from .jobs.resuming import WorkFolder
from .jobs.running import Progress
from .jobs.workers import Workers
from .kinds.built_in import candidates
from .options import Options
from .report import Report
from .scope import Scope, globs
from .source import Source
from .steps import allotting, discovery, grouping, planning
from .steps.record import Record
from .steps.targets import Target, check_destinations, estimate, make
from .steps.tasks import ConversionTask, fingerprint_of

logger = logging.getLogger("shardset")


def convert(
    sources: StrPath | Iterable[StrPath],
    dest: StrPath,
    *,
    kind: str | Source | None = None,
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
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Convert files or folders into a dataset at `dest`, or into one below it for each block or split they hold.

    `kind` is detected unless it is named, or is a `Source` of your own. Files that match a glob in `ignore` are set
    aside, and those in `attach` are copied into the dataset as they are. `fields`, `rename` and `cast` choose what is
    stored; `split_after` cuts token streams into documents; `dtype` is the type of raw tokens. Tasks of about
    `task_size` source bytes run on `workers` local processes, the Dask `scheduler` at an address, or any `executor`;
    the result is the same on all. After an interruption, the same call does only what is left.
    """
    options = Options.of(fields, rename or {}, cast or {}, split_after, dtype)
    pool = Workers(workers, executor, scheduler)
    if shard_size < 1 or (task_size is not None and task_size < 1):
        raise UsageError("--shard-size and task_size are numbers of bytes above 0.")
    roots, dest = discovery.absolute(sources), Path(dest).resolve()
    _check_outside(dest, roots)
    scope = Scope(roots, globs(ignore), globs(attach))
    found = discovery.find(scope, candidates(kind, options), named=kind is not None or dtype is not None)
    source, available = found.source, grouping.datasets_in(found, join_listed=select is None)
    allotment = allotting.allot(found, available, grouping.selected(available, select))
    if kind is None:
        datasets = [[each.piece for each in inventory.inputs] for inventory in allotment.inventories]
        check_one_reading(datasets, listed=not scope.folders)
    allotment.check_attached()
    fingerprint = fingerprint_of(found)

    def target(inventory: planning.Inventory) -> Target:
        path = dest if len(allotment.inventories) == 1 else (dest / inventory.name).resolve()
        _check_outside(path, roots)
        groups = planning.tasks_of(source, inventory.inputs, task_size, shard_size)
        tasks = [ConversionTask(source, fingerprint, inputs, options, shard_size) for inputs in groups]
        return Target(path, inventory, tasks, Record.of(allotment, inventory, path, options, select is not None))

    targets = list(map(target, allotment.inventories))
    inputs = [each for target in targets for each in target.inventory.inputs]
    pool = planning.suited_workers(pool, source, allotment.inventories)
    _check_options(options, inputs)
    if dry_run or not WorkFolder(dest).path.exists():  # Otherwise the job checks, and clears what a killed one left.
        check_destinations(dest, targets, overwrite)
    summaries = list(map(estimate, targets)) if dry_run else make(dest, targets, pool, overwrite, progress)
    if allotment.skipped:
        logger.warning("Not converted: %r", list(map(str, allotment.skipped)))
    return Report(source.kind, summaries, allotment.skipped, allotment.unselected, found.ignored)


def _check_outside(dest: Path, roots: Sequence[Path]) -> None:
    for root in roots:
        if dest.is_relative_to(root):
            raise UsageError(f"lies in the source {root}, which is never written to. Choose a place outside.", dest)


def _check_options(options: Options, inputs: Sequence[planning.Input]) -> None:
    """Whatever can be refused before the work starts."""
    if all(each.piece.fields is not None for each in inputs):
        options.check_names(dict.fromkeys(name for each in inputs for name in each.piece.fields or ()))
    for each in inputs if options.split_after is not None else ():
        if not each.piece.stream:
            raise UsageError(f"--split-after cuts streams of tokens, but {each.piece.path} already holds items.")
