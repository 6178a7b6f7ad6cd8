"""`add_fields`: runs a function over a dataset's items, and adds its results to the dataset in place."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...format import Field, Part, ShardsetError, Store, UsageError, Writer, merge
from ...format.change.editing import add_fields_of
from ...format.commit.history import first_lacking
from ...format.commit.revision import Revision
from ...format.errors import Names, StrPath, listed
from ...format.write.shards import SHARD_SIZE
from ..batch import Batch
from ..containers.stored import narrowed
from ..items.settling import Settler
from ..jobs.fingerprint import Fingerprint, digest_of
from ..jobs.resuming import WorkFolder
from ..jobs.running import Progress
from ..jobs.workers import Workers
from ..kinds.datasets import Datasets
from ..mapping.function import BATCH_SIZE, BatchFunction, UserFunction
from ..mapping.records import Records
from ..mapping.results import as_fields
from ..mapping.tasks import MappedTask, mapped_tasks
from ..names import some_of
from ..options import Options
from ..report import Summary
from ..rounds.appending import known_traits
from ..source import Piece
from ..steps.assembly import blaming_sources
from ..steps.from_datasets import inputs_of
from ..steps.tasks import ConversionTask, complete_in_one_kind, names_under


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
    sent = UserFunction(function, batch_size, pool)
    with Revision(path) as revision, (work := WorkFolder(revision.store.path)).held():
        store = revision.store
        read, outputs = narrowed(store, fields), Outputs.of(store, replace, fill)
        parts = outputs.parts_of(store)
        if not parts or work.has_mark(_mark_of(sent, store)):
            return Summary(store.path.name, store.path, [], 0, {}, 0, 0, ["There was nothing to do."])
        source, inputs = Datasets({store.path: read}, for_function=True), list(inputs_of(read, parts))
        fingerprint = Fingerprint(digest_of((source.digest, sorted(outputs.taken), sorted(outputs.filled.items()))))
        traits = {name: own for name, own in known_traits(store).items() if name in outputs.filled}
        job = AddingTask(source, fingerprint, inputs, options, shard_size, traits, function=sent, outputs=outputs)
        added, notes = _run(mapped_tasks(job, task_size), work, pool, progress)
        work.mark(_mark_of(sent, store, added))
        with _blaming(added, store):
            add_fields_of(revision, added, start=parts[0].start, replace=bool(replace))
        types = {name: field.describe() for name, field in added.fields.items()}
        return Summary(store.path.name, store.path, [], len(added), types, job.size, added.nbytes, notes)


@dataclass(frozen=True)
class Outputs:
    """What the function may do with the names of the dataset's fields, and with others.

    It must not write those that are `taken`, each with advice. It may write those that are `free`, each with its kind,
    and must write the `replaced`. If any are `filled`, it writes no others, and each only from the given item on.
    """

    path: Path
    taken: Mapping[str, str]
    free: Mapping[str, str]
    replaced: Sequence[str]
    filled: Mapping[str, int]

    @classmethod
    def of(cls, store: Store, replace: Names | bool, fill: Names) -> "Outputs":
        fields, named = store.fields, [] if isinstance(replace, bool) else listed(replace or ())
        filled = {name: first_lacking(fields[name]) if name in fields else 0 for name in listed(fill or ())}
        if replace and filled:
            raise UsageError("replace is for all items and fill for the last ones, so give only one.", store.path)
        allowed = fields if replace is True else [*named, *filled]
        free = {name: fields[name].kind for name in allowed if name in fields}
        taken = {name: _advice(field) for name, field in fields.items() if name not in free}
        return cls(store.path, taken, free, named, filled)

    def parts_of(self, store: Store) -> list[Part]:
        """The items to do, cut wherever the filling of a field begins."""
        cuts = sorted({*(self.filled.values() or [0]), len(store)})
        return [Part(store.path.name, start, stop) for start, stop in itertools.pairwise(cuts)]

    def check(self, name: str) -> None:
        if name in self.taken:
            raise UsageError(f"the dataset has the field {name!r} already. {self.taken[name]}", field=name)
        if self.filled and name not in self.filled:
            raise UsageError(f"the function also returned {name!r}, which fill does not name.", field=name)

    def check_replaced(self, returned: Sequence[str], stored: set[str]) -> None:
        """A field that gets no new values would keep its old ones."""
        if not self.filled and (stale := ({*self.replaced, *returned} & self.free.keys()) - stored):
            cause = f"the function returned no value to replace {some_of(sorted(stale))} with. `edit` drops a field."
            raise UsageError(cause, self.path)


@dataclass(frozen=True, kw_only=True)
class AddingTask(MappedTask):
    """`part_start` is the first item of the part that is being read."""

    outputs: Outputs
    part_start: int = 0

    def feed(self, piece: Piece, writer: Writer, settler: Settler, seen: dict[str, None]) -> None:
        MappedTask.feed(dataclasses.replace(self, part_start=piece.details), piece, writer, settler, seen)

    def remarks(self, results: Sequence[Store]) -> list[str]:
        seen, stored = names_under("seen", results), {name for result in results for name in result.fields}
        self.options.check_names(seen)
        self.outputs.check_replaced(seen, stored)
        empty = [name for name in seen if name not in stored]
        return [f"No item has a value for these, so nothing is written: {some_of(empty)}."] if empty else []

    def chosen(self, columns: dict[str, Any], given: Records) -> Batch:
        _check_count(columns, given.size)
        # As in `datasets`, a function may put its results in the batch, and hand all of that back.
        taken = self.outputs.taken
        new = {name: each for name, each in columns.items() if each is not given.column(name) or name not in taken}
        json = [name for name, kind in self.outputs.free.items() if kind == "json"]
        batch = as_fields(new or columns, {*given.leaves(), *self.options.as_json, *json})
        for name in batch.values:
            self.outputs.check(name)
        early = {name: [None] * given.size for name, start in self.outputs.filled.items() if start > self.part_start}
        lengths = {name: each for name, each in batch.lengths.items() if name not in early}
        return Batch({**batch.values, **early}, lengths)


def _check_count(columns: Mapping[str, Any], count: int) -> None:
    if (returned := max(map(len, columns.values()), default=0)) != count:
        raise ShardsetError(
            f"the function returned {returned:,} results for {count:,} items, but add_fields needs one for each. "
            "To drop or cut items, make a new dataset with convert(map=...)."
        )


def _advice(field: Field) -> str:
    advice, lacking = f"Choose another name, or pass replace={field.name!r}.", field.items - first_lacking(field)
    filling = f" With fill={field.name!r}, only the last {lacking:,} items, which lack it, are done."
    return advice + filling if lacking else advice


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
    contents = {name: field.digest for each in stores for name, field in each.fields.items()}
    return digest_of((function.fingerprint.digest, sorted(contents.items())))[:32]


@contextmanager
def _blaming(added: Store, store: Store) -> Iterator[None]:
    """The folder in which the new values wait means nothing to the user."""
    try:
        yield
    except ShardsetError as error:
        error.path = store.path if error.path == added.path else error.path
        raise
