"""One conversion: tasks write into a work folder, where a second run finds them, and then each dataset is committed."""

import functools
import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from ...format import ShardsetError, Store
from ...format.dtypes import DTYPES
from ...format.errors import os_errors
from ...format.spec.manifest import MANIFEST, is_dataset
from ...format.write.staging import check_destination, lock
from ..jobs.workers import Workers
from ..report import Meter, Progress, Summary, summarize
from ..source import reading
from .assembly import assemble
from .planning import Inventory, stamp
from .record import Record
from .tasks import Task

WORK = ".shardset-convert"
SAMPLE_BYTES = 4 << 20


@dataclass(frozen=True)
class Target:
    """A dataset to be made."""

    path: Path
    plan: Inventory
    tasks: list[Task]
    record: Record

    @property
    def claim(self) -> str:
        """The name of a file in the work folder that says: this job found nothing at `path`."""
        return f"claim-{hashlib.sha256(msgspec.json.encode(self.record)).hexdigest()[:32]}"

    def may_replace(self, work: Path) -> bool:
        """Whether the dataset at `path` is this job's own, committed just before an interruption."""
        with suppress(ShardsetError):
            return (work / self.claim).exists() and Record.read(Store(self.path)) == self.record
        return False


def check_destinations(dest: Path, targets: Sequence[Target], overwrite: bool) -> None:
    if targets[0].path != dest and (dest.is_file() or (dest / MANIFEST).exists()):
        names = ", ".join(target.plan.name for target in targets)
        raise ShardsetError(f"is in use, but must hold the datasets {names}. Choose another destination.", dest)
    if targets[0].path == dest and (inner := next(filter(is_dataset, dest.glob("*/")), None)):
        raise ShardsetError(f"holds the dataset {inner.name}, so it can't become one. Name a folder inside it.", dest)
    for target in targets:
        check_destination(target.path, overwrite or target.may_replace(dest / WORK))


def run(
    dest: Path, targets: Sequence[Target], workers: Workers, overwrite: bool, progress: Progress | None
) -> list[Summary]:
    tasks = [task for target in targets for task in target.tasks]
    with _work_folder(dest) as work:
        check_destinations(dest, targets, overwrite)  # Under the lock, no other job can commit meanwhile.
        finished = _finished(work) & {task.key for task in tasks}
        _sweep(work, keep=finished | {target.claim for target in targets})
        for target in targets:
            if not (target.path / MANIFEST).exists():
                (work / target.claim).touch()
        todo = [task for task in tasks if task.key not in finished]
        total = sum(task.size for task in tasks)
        meter = Meter(progress, total - sum(task.size for task in todo), total)
        workers.run([functools.partial(task.run, work) for task in todo], lambda at, _: meter.advance(todo[at].size))
        seen = [_fields_seen(work, target) for target in targets]
        tasks[0].options.check_names(dict.fromkeys(name for names in seen for name in names))
        for task in tasks:
            _check_unchanged(task)
        return [_commit(work, *pair, overwrite) for pair in zip(targets, seen, strict=True)]


def estimate(target: Target) -> Summary:
    """Converts the start of the first file that is not empty, in a temporary folder."""
    inputs = target.plan.inputs
    first = next((each for each in inputs if each.piece.count != 0), inputs[0])
    if count := first.piece.count:
        first = first.cut(0, min(count, 1 + count * SAMPLE_BYTES // max(first.size, 1)))
    task = replace(target.tasks[0], inputs=[first])
    with tempfile.TemporaryDirectory() as folder:
        task.run(Path(folder))
        store = Store(Path(folder, task.key))
    shards = {shard for field in store.manifest.fields for *_, shards in field.columns() for shard in shards}
    size = sum(shard.count * DTYPES[shard.dtype].itemsize for shard in shards) * target.plan.size // max(first.size, 1)
    counts = [1 if each.piece.stream else each.piece.count for each in inputs]
    known = None not in counts and task.options.split_after is None
    summary = summarize(target.plan, target.path, store, sum(filter(None, counts)) if known else None, size)
    if not first.piece.stream:
        return summary
    # The length of a stream's sample says nothing about the dataset.
    return replace(summary, fields={name: re.sub(r"\[[0-9]+", "[*", text) for name, text in summary.fields.items()})


@contextmanager
def _work_folder(dest: Path) -> Iterator[Path]:
    """Finished tasks outlive a failure. A job that has none, or that succeeds, leaves nothing."""
    work, made = dest / WORK, [folder for folder in (dest, *dest.parents) if not folder.exists()]
    try:
        with lock(work), os_errors(work, "write there"):
            try:
                yield work
            except BaseException:
                finished = _finished(work)
                _sweep(work, keep=finished and finished | {path.name for path in work.glob("claim-*")})
                raise
            _sweep(work, keep=set())
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _finished(work: Path) -> set[str]:
    return {path.parent.name for path in work.glob(f"*/{MANIFEST}") if not path.parent.name.startswith("attempt-")}


def _sweep(work: Path, keep: set[str]) -> None:
    """A result's manifest goes first, so that half of one is never taken for the whole; and claims go last."""
    for path in sorted(work.iterdir(), key=Path.is_file):
        with suppress(OSError):
            if path.name in keep or path.name == "lock":
                continue
            (path if path.is_file() else path / MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(path, ignore_errors=True)


def _fields_seen(work: Path, target: Target) -> list[str]:
    return list(dict.fromkeys(name for task in target.tasks for name in Store(work / task.key).metadata["seen"]))


def _check_unchanged(task: Task) -> None:
    for each in task.inputs:
        with reading(each.piece.path):
            if stamp(task.source, each.piece.path) != each.stamp:
                raise ShardsetError("it changed during the conversion. Run the command again once it is complete.")


def _commit(work: Path, target: Target, seen: Sequence[str], overwrite: bool) -> Summary:
    overwrite, metadata = overwrite or target.may_replace(work), target.record.metadata()
    attachments = target.plan.attachments
    assemble(target.tasks, work, target.path, attachments=attachments, metadata=metadata, overwrite=overwrite)
    left_out = [name for name in seen if not target.record.options.keeps(name)]
    store, notes = Store(target.path), [f"Left out by --fields: {', '.join(left_out)}."] if left_out else []
    return summarize(target.plan, target.path, store, len(store), store.nbytes, notes)
