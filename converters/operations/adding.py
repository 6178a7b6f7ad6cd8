"""`add_fields`: runs a function over a dataset's items, and adds its results to the dataset in place."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from ...format import Part, ShardsetError, Store, UsageError, merge
from ...format.change.editing import add_fields_of
from ...format.commit.history import first_lacking
from ...format.commit.revision import Revision
from ...format.errors import StrPath
from ...format.write.shards import SHARD_SIZE
from ..batch import Batch
from ..containers.stored import narrowed
from ..jobs.fingerprint import Fingerprint, digest_of
from ..jobs.resuming import WorkFolder
from ..jobs.running import Progress
from ..jobs.workers import Workers
from ..kinds.datasets import Datasets
from ..mapping.function import BATCH_SIZE, BatchFunction, UserFunction
from ..mapping.tasks import MappedTask, mapped_tasks
from ..names import some_of
from ..options import Options
from ..report import Summary
from ..steps.assembly import blaming_sources
from ..steps.from_datasets import inputs_of
from ..steps.tasks import ConversionTask, complete_in_one_kind, names_under

Names = str | Iterable[str]


def add_fields(
    path: StrPath,
    function: BatchFunction,
    fields: Names | None = None,
    *,
    replace: Names | bool = (),
    fill: Names = (),
    cast: Mapping[str, Any] | None = None,
    batch_size: int = BATCH_SIZE,
    shard_size: int = SHARD_SIZE,
    task_size: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Add the fields that `function` returns to a dataset, in place. Only those are written.

    It takes a dict with a list for each of the `fields`, and returns one with an entry for each of those items.
    A field that exists is an error, unless `replace` names it, or `fill` does: then only the items at the end that lack
    it are done, such as those appended since. With `workers=0` it runs in this process. After an interruption, the same
    call does only what is left.
    """
    pool, options = Workers(workers, executor, scheduler), Options.of(None, {}, cast or {}, None, None)
    sent, filled = UserFunction(function, batch_size, pool), _names(fill)
    with Revision(path) as revision, (work := WorkFolder(revision.store.path)).held():
        store = revision.store
        replaced = set(store.fields if replace is True else _names(replace or ()))
        if replaced and filled:
            raise UsageError("replace is for all items and fill for the last ones, so give only one.", store.path)
        read, start = narrowed(store, fields), _first_to_fill(store, filled)
        if start == len(store) or work.has_mark(_mark_of(sent, store)):
            return _summary(store, None, 0, ["There was nothing to do."])
        source = Datasets({store.path: read}, for_function=True)
        inputs = list(inputs_of(read, [Part(store.path.name, start, len(store))]))
        taken = {name: _advice(store, name) for name in store.fields if name not in {*replaced, *filled}}
        fingerprint = Fingerprint(digest_of((source.digest, sorted(taken), filled)))
        job = AddingTask(source, fingerprint, inputs, options, shard_size, function=sent, taken=taken, only=filled)
        added, notes = _run(mapped_tasks(job, task_size), work, pool, progress)
        work.mark(_mark_of(sent, store, added))
        add_fields_of(revision, added, start=start, replace=bool(replaced))
        return _summary(store, added, job.size, notes)


@dataclass(frozen=True, kw_only=True)
class AddingTask(MappedTask):
    """`taken` are the fields that it must not write, each with advice. If there is an `only`, it writes no others."""

    taken: Mapping[str, str]
    only: Sequence[str]

    def remarks(self, results: Sequence[Store]) -> list[str]:
        self.options.check_names(seen := names_under("seen", results))
        if empty := [name for name in seen if not any(name in result.fields for result in results)]:
            return [f"No item has a value for these, so they are no fields: {some_of(empty)}."]
        return []

    def chosen(self, columns: dict[str, Any], given: dict[str, list[Any]], count: int) -> Batch:
        if (returned := max(map(len, columns.values()), default=0)) != count:
            raise ShardsetError(
                f"the function returned {returned:,} results for {count:,} items, but add_fields needs one for each. "
                "To drop or cut items, make a new dataset with convert(map=...)."
            )
        # As in `datasets`, a function may put its results in the batch, and hand all of that back.
        new = {name: each for name, each in columns.items() if each is not given.get(name) or name not in self.taken}
        batch = super().chosen(new or columns, given, count)
        for name in batch.values:
            if name in self.taken:
                raise UsageError(f"the dataset has the field {name!r} already. {self.taken[name]}", field=name)
            if self.only and name not in self.only:
                raise UsageError(f"the function also returned {name!r}, which fill does not name.", field=name)
        return batch


def _names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _first_to_fill(store: Store, names: Collection[str]) -> int:
    """Where all of these are absent from, which is the start if there are none."""
    return max((first_lacking(store.fields[name]) for name in names if name in store.fields), default=0)


def _advice(store: Store, name: str) -> str:
    advice = f"Choose another name, or pass replace={name!r}."
    lacking = len(store) - first_lacking(store.fields[name])
    return advice + f" With fill={name!r}, only the last {lacking:,} items, which lack it, are done." * bool(lacking)


def _run(
    tasks: Sequence[ConversionTask], work: WorkFolder, workers: Workers, progress: Progress | None
) -> tuple[Store, list[str]]:
    """The new fields as a dataset of their own, and notes for the summary."""
    work.keep_only(tasks, [])
    [tasks] = complete_in_one_kind([tasks], work, workers, progress)
    results, merged = list(map(work.result, tasks)), work.scratch()
    notes = tasks[0].remarks(results)
    with blaming_sources(tasks, results):
        merge(results, merged, parts=(), metadata={}, as_one=True)
    return Store(merged), notes


def _mark_of(function: UserFunction, *stores: Store) -> str:
    """Names the dataset as this function leaves it, so that a rerun after a late kill does not apply it twice."""
    values = {name: [shard.sha256 for shard in f.values.shards] for each in stores for name, f in each.fields.items()}
    return digest_of((function.fingerprint.digest, len(stores[0]), sorted(values.items())))[:32]


def _summary(store: Store, added: Store | None, read: int, notes: list[str]) -> Summary:
    if added is None:
        return Summary(store.path.name, store.path, [], 0, {}, read, 0, notes)
    fields = {name: field.describe() for name, field in added.fields.items()}
    return Summary(store.path.name, store.path, [], len(added), fields, read, added.nbytes, notes)
