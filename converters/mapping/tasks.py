"""A task that writes what a function makes of its pieces' items, and finds the record on which that fails."""

import copy
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...format import ShardsetError, Store, UsageError, Writer
from ...format.errors import BadValue
from ..batch import Batch
from ..items.settling import Settler
from ..jobs.cutting import default_task_size
from ..jobs.fingerprint import Fingerprint
from ..kinds.datasets import Datasets
from ..names import some_of
from ..options import parents_of
from ..source import Piece, Source
from ..steps.checksums import with_checksum
from ..steps.planning import Input, tasks_of
from ..steps.tasks import ConversionTask, names_under
from .function import BatchFunction, UserFunction
from .records import Records, records_of
from .results import as_fields, columns_of

LEAST_TASK_BYTES = 64 << 10
LEAST_TASK_FILES = 4


class _Raised(Exception):
    """The function itself raised the cause."""


@dataclass(frozen=True, kw_only=True)
class MappedTask(ConversionTask):
    """Its result's metadata also lists the fields that the function was `given`."""

    keeps_dtypes = False
    function: UserFunction

    def write(self, path: Path) -> None:
        """An append can't compare a file with what the function made of it, so its part gets a checksum."""
        is_of_files = not isinstance(self.source, Datasets)
        ConversionTask.write(replace(self, inputs=list(map(with_checksum, self.inputs))) if is_of_files else self, path)

    def feed(self, piece: Piece, writer: Writer, settler: Settler, seen: dict[str, None]) -> None:
        given, first, call = writer.metadata.setdefault("given", {}), 0, self.function.call
        for number, records in enumerate(self._records(piece)):
            given.update(dict.fromkeys(records))
            try:
                self._add(writer, settler, self._result(call, records), seen)
            except (_Raised, ShardsetError) as error:
                if _is_no_fault_of_a_record(error):
                    raise
                # The function may have changed the records, so they are read again.
                self._blame(error, piece, first, next(itertools.islice(self._records(piece), number, None)))
            first += records.size

    def remarks(self, results: Sequence[Store]) -> list[str]:
        given, seen = names_under("given", results), set(names_under("seen", results))
        if given and not seen:
            raise UsageError(
                f"The function {self.function.name} returned nothing for any batch. Have it return a dict."
            )
        stored = seen | {parent for name in seen for parent in parents_of(name)}
        dropped = [name for name in given if name not in stored and seen.isdisjoint(parents_of(name))]
        return [f"Not stored, since the function did not return them: {some_of(dropped)}."] if dropped else []

    def chosen(self, columns: dict[str, Any], given: Records) -> Batch:
        """What is stored of the `columns` that the function returned. One that is left out may hold anything."""
        kept = {
            name: each if self.options.keeps_some_of(name) else [None] * len(each) for name, each in columns.items()
        }
        return as_fields(kept, {*given.leaves(), *self.options.as_json})

    def _records(self, piece: Piece) -> Iterator[Records]:
        return records_of(self.source.read(piece), self.function.batch_size)

    def _result(self, call: BatchFunction, records: Records) -> Batch:
        given = records.before_changes()
        try:
            columns = columns_of(_called(call, records))
        except ShardsetError:
            raise
        except Exception as error:  # A generator among the results runs only now.
            raise _Raised from error
        return self.chosen(columns, given)

    def _blame(self, error: Exception, piece: Piece, first: int, records: Records) -> None:
        places, error = _narrowed(range(records.size), error, lambda some: self._failure(records.cut(some)))
        start = self.source.first_item(piece) + first + places.start
        where = f"records {start:,} to {start + len(places) - 1:,}" if len(places) > 1 else f"record {start:,}"
        shown = f" The record is {_preview(records, places.start)}." * (len(places) == 1)
        problem = f"{where} (counting from 0): {_explained(error, self.function, records)}{shown}"
        raise ShardsetError(problem, piece.path, item=start, field=getattr(error, "field", None)) from error.__cause__

    def _failure(self, records: Records) -> Exception | None:
        """What goes wrong if these records are all that there is."""
        declared = self.options.declared()
        try:
            with tempfile.TemporaryDirectory() as folder, Writer(Path(folder), fields=declared) as writer:
                result = self._result(self.function.call, copy.deepcopy(records))
                self._add(writer, Settler(self.traits, declared), result, {})
        except (_Raised, ShardsetError) as error:
            return error
        return None


def mapped_tasks(job: MappedTask, task_size: int | None) -> list[ConversionTask]:
    """Shares out one task that stands for all the work."""
    if job.options.split_after is not None:
        raise UsageError("split_after cuts streams before there are items. Convert with it first, and then map that.")
    inputs = [_for_function(job.source, each) for each in job.inputs]
    groups = tasks_of(job.source, inputs, task_size or _task_size(inputs, job.shard_size), job.shard_size)
    digest, files = job.function.fingerprint
    joint = Fingerprint(job.fingerprint.digest + digest, (*job.fingerprint.files, *files))
    return [replace(job, fingerprint=joint, inputs=group) for group in groups]


def _task_size(inputs: Sequence[Input], shard_size: int) -> int:
    """A function may take any time over a few bytes, such as the path of a recording, so even little work is shared."""
    total = sum(each.size for each in inputs)
    least = min(LEAST_TASK_BYTES, LEAST_TASK_FILES * total // len(inputs) + 1)
    return default_task_size(total, least, shard_size)


def _for_function(source: Source, whole: Input) -> Input:
    """A file that is one item reaches the function whole."""
    piece = replace(whole.piece, stream=False, count=None) if whole.piece.stream else source.finer(whole.piece)
    return replace(whole, piece=piece)


def _called(call: BatchFunction, records: Records) -> Any:
    try:
        return call(records)
    except ShardsetError as error:
        raise _Raised from error


def _is_no_fault_of_a_record(error: Exception) -> bool:
    """It is one of the options, or of the disk."""
    return isinstance(error, UsageError) or (isinstance(error, ShardsetError) and isinstance(error.__cause__, OSError))


def _narrowed(places: range, error: Exception, failure: Callable[[range], Exception | None]) -> tuple[range, Exception]:
    """Halves a batch for as long as one half fails in the same way."""
    middle = len(places) // 2
    for half in (places[:middle], places[middle:]) if middle else ():
        found = failure(half)
        if found is not None and (type(found), type(found.__cause__)) == (type(error), type(error.__cause__)):
            return _narrowed(half, found, failure)
    return places, error


def _explained(error: Exception, function: UserFunction, records: Records) -> str:
    if isinstance(error, BadValue):
        return f"in the result of {function.name}, field {error.field!r}: {error.problem}"
    if isinstance(error, ShardsetError):
        return error.problem
    cause = error.__cause__
    raised = f"{function.name} raised {type(cause).__name__}: {str(cause).rstrip('.')}."
    keys = f" The batch has the keys {some_of(list(records), 20)}; for one that only some records have, use `get`."
    return raised + keys if isinstance(cause, KeyError) else raised


def _preview(records: Records, place: int) -> str:
    text = " ".join(repr({name: column[place] for name, column in records.items()}).split())
    return text if len(text) <= 200 else f"{text[:200]}..."
