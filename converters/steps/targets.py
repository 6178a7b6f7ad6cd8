"""The datasets that one conversion makes: checking their places, running their tasks, and committing each."""

import hashlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from ...format import ShardsetError, Store
from ...format.commit.staging import check_destination
from ...format.dtypes import DTYPES
from ...format.spec.manifest import MANIFEST, is_dataset
from ..jobs.resuming import WorkFolder
from ..jobs.running import Progress
from ..jobs.workers import Workers
from ..options import Options, parents_of
from ..report import Summary
from ..source import reading
from .assembly import assemble
from .planning import Inventory, stamp
from .record import Record
from .tasks import ConversionTask, complete_in_one_kind, names_under

SAMPLE_BYTES = 4 << 20


@dataclass(frozen=True)
class Target:
    """A dataset to be made."""

    path: Path
    inventory: Inventory
    tasks: list[ConversionTask]
    record: Record

    @property
    def claim(self) -> str:
        """A mark in the work folder that says: this job found nothing at `path`."""
        return hashlib.sha256(msgspec.json.encode(self.record)).hexdigest()[:32]

    @property
    def is_first_round(self) -> bool:
        """A later one has the same options, which may name a field that only the earlier files have."""
        return True

    def may_replace(self, work: WorkFolder) -> bool:
        """Whether the dataset at `path` is this job's own, committed just before an interruption."""
        with suppress(ShardsetError):
            return work.has_mark(self.claim) and Record.read(Store(self.path)) == self.record
        return False

    @property
    def metadata(self) -> dict[str, Any]:
        return self.inventory.metadata | self.record.metadata()

    def install(self, work: WorkFolder, overwrite: bool) -> Summary:
        """Commit the results of the tasks."""
        attachments, overwrite = self.inventory.attachments, overwrite or self.may_replace(work)
        assemble(self.tasks, work, self.path, attachments=attachments, metadata=self.metadata, overwrite=overwrite)
        store = Store(self.path)
        return self.inventory.summary(self.path, store, len(store), store.nbytes)


def check_destinations(dest: Path, targets: Sequence[Target], overwrite: bool) -> None:
    if targets[0].path != dest and (dest.is_file() or (dest / MANIFEST).exists()):
        names = ", ".join(target.inventory.name for target in targets)
        raise ShardsetError(f"is in use, but must hold the datasets {names}. Choose another destination.", dest)
    if targets[0].path == dest and (inner := next(filter(is_dataset, dest.glob("*/")), None)):
        raise ShardsetError(f"holds the dataset {inner.name}, so it can't become one. Name a folder inside it.", dest)
    for target in targets:
        check_destination(target.path, overwrite or target.may_replace(WorkFolder(dest)))


def make(
    dest: Path, targets: Sequence[Target], workers: Workers, overwrite: bool, progress: Progress | None
) -> list[Summary]:
    tasks = [task for target in targets for task in target.tasks]
    work = WorkFolder(dest)
    with work.held():
        check_destinations(dest, targets, overwrite)  # Under the lock, no other job can commit meanwhile.
        work.keep_only(tasks, [target.claim for target in targets])
        for target in targets:
            if not (target.path / MANIFEST).exists():
                work.mark(target.claim)
        settled = complete_in_one_kind([target.tasks for target in targets], work, workers, progress)
        targets = [replace(target, tasks=own) for target, own in zip(targets, settled, strict=True)]
        seen = [names_under("seen", list(map(work.result, target.tasks))) for target in targets]
        if all(target.is_first_round for target in targets):
            tasks[0].options.check_names(dict.fromkeys(name for names in seen for name in names))
        for task in tasks:
            _check_unchanged(task)
        return [_commit(work, *pair, overwrite) for pair in zip(targets, seen, strict=True)]


def estimate(target: Target) -> Summary:
    """Converts the start of the first file that is not empty, in a temporary folder."""
    inputs = target.inventory.inputs
    first = next((each for each in inputs if each.piece.count != 0), inputs[0])
    if count := first.piece.count:
        first = first.cut(0, min(count, 1 + count * SAMPLE_BYTES // max(first.size, 1)))
    task = replace(target.tasks[0], inputs=[first])
    with tempfile.TemporaryDirectory() as folder:
        task.write(Path(folder))
        store = Store(folder)
    shards = {shard for field in store.manifest.fields for *_, shards in field.columns() for shard in shards}
    size = (
        sum(shard.count * DTYPES[shard.dtype].itemsize for shard in shards)
        * target.inventory.size
        // max(first.size, 1)
    )
    counts = [1 if each.piece.stream else each.piece.count for each in inputs]
    known = None not in counts and first.piece.counts_items and task.options.split_after is None
    known &= target.record.map is None
    summary = target.inventory.summary(target.path, store, sum(filter(None, counts)) if known else None, size)
    if not first.piece.stream:
        return summary
    # The length of a stream's sample says nothing about the dataset.
    return replace(summary, fields={name: re.sub(r"\[[0-9]+", "[*", text) for name, text in summary.fields.items()})


def _check_unchanged(task: ConversionTask) -> None:
    for each in task.inputs:
        with reading(each.piece.path):
            if stamp(each.stamp) != each.stamp:
                raise ShardsetError("it changed during the conversion. Run the command again once it is complete.")


def _commit(work: WorkFolder, target: Target, seen: Sequence[str], overwrite: bool) -> Summary:
    notes = target.tasks[0].remarks(list(map(work.result, target.tasks)))
    stored = {name for task in target.tasks for name in work.result(task).fields}
    notes += _fields_not_stored(seen, stored, target.record.options)
    summary = target.install(work, overwrite)
    return replace(summary, notes=[*summary.notes, *notes])


def _fields_not_stored(seen: Sequence[str], fields: set[str], options: Options) -> Iterator[str]:
    if left_out := [name for name in seen if not options.keeps_some_of(name)]:
        yield f"Left out by --fields: {', '.join(left_out)}."
    stored = {*fields, *(parent for name in fields for parent in parents_of(name))}
    if empty := [name for name in seen if options.keeps(name) and options.stored_name(name) not in stored]:
        yield f"No item has a value for these, so they are no fields: {', '.join(empty)}."
