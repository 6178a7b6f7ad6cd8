"""A task that writes what a function makes of its pieces' items, and finds the record on which that fails."""

import copy
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...format import ShardsetError, Writer
from ...format.errors import BadValue
from ..batch import Batch
from ..items.settling import Settler
from ..jobs.cutting import default_task_size
from ..jobs.fingerprint import Fingerprint, digest_of, fingerprint
from ..names import some_of
from ..source import Piece
from ..steps.planning import Input
from ..steps.tasks import ConversionTask
from .function import Function
from .records import Records, records_of
from .results import as_fields, columns_of

LEAST_TASK_BYTES = 64 << 10
LEAST_TASK_FILES = 4


def mapped_task_size(inputs: Sequence[Input], shard_size: int) -> int:
    """A function may take any time over a few bytes, such as the path of a recording, so even little work is shared."""
    total = sum(each.size for each in inputs)
    least = min(LEAST_TASK_BYTES, LEAST_TASK_FILES * total // max(len(inputs), 1) + 1)
    return default_task_size(total, least, shard_size)


def with_function(source: Fingerprint, function: Function) -> Fingerprint:
    digest, files = fingerprint(function.call)
    return Fingerprint(digest_of((source.digest, digest, function.batch_size)), (*source.files, *files))


class _Raised(Exception):
    """The function itself raised the cause."""


@dataclass(frozen=True, kw_only=True)
class MappedTask(ConversionTask):
    """Its result's metadata also lists the fields that the function was `given`."""

    function: Function

    def feed(self, piece: Piece, writer: Writer, settler: Settler, seen: dict[str, None]) -> None:
        given, first = writer.metadata.setdefault("given", {}), 0
        for number, records in enumerate(self._records(piece)):
            given.update(dict.fromkeys(records))
            try:
                self._add(writer, settler, self._result(records), seen)
            except (_Raised, ShardsetError) as error:
                if isinstance(error, ShardsetError) and isinstance(error.__cause__, OSError):
                    raise
                # The function may have changed the records, so they are read again.
                self._blame(error, piece, first, next(itertools.islice(self._records(piece), number, None)))
            first += records.size

    def chosen(self, columns: dict[str, Any], given: dict[str, list[Any]], count: int) -> Batch:
        """What is stored of the `columns` that the function returned for `count` items."""
        kept = {name: column if self.options.keeps_some_of(name) else None for name, column in columns.items()}
        blank = [None] * max(map(len, columns.values()), default=0)
        return as_fields({name: blank if each is None else each for name, each in kept.items()}, {*given, *self.options.as_json})

    def _records(self, piece: Piece) -> Iterator[Records]:
        return records_of(self.source.read(piece), self.function.batch_size)

    def _result(self, records: Records) -> Batch:
        given = dict(records)
        try:
            columns = columns_of(_called(self.function, records))
        except ShardsetError:
            raise
        except Exception as error:  # A generator among the results runs only now.
            raise _Raised from error
        return self.chosen(columns, given, records.size)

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
                self._add(writer, Settler(self.traits, declared), self._result(copy.deepcopy(records)), {})
        except (_Raised, ShardsetError) as error:
            return error
        return None


def _called(function: Function, records: Records) -> Any:
    try:
        return function.call(records)
    except ShardsetError as error:
        raise _Raised from error


def _narrowed(places: range, error: Exception, failure: Callable[[range], Exception | None]) -> tuple[range, Exception]:
    """Halves a batch for as long as one half fails in the same way."""
    middle = len(places) // 2
    for half in (places[:middle], places[middle:]) if middle else ():
        found = failure(half)
        if found is not None and (type(found), type(found.__cause__)) == (type(error), type(error.__cause__)):
            return _narrowed(half, found, failure)
    return places, error


def _explained(error: Exception, function: Function, records: Records) -> str:
    if isinstance(error, BadValue):
        return f"in the result of {function.name}, field {error.field!r}: {error.problem}"
    if isinstance(error, ShardsetError):
        return error.problem
    cause = error.__cause__
    keys = f" The batch has the keys {some_of(list(records), 20)}." * isinstance(cause, KeyError)
    return f"{function.name} raised {type(cause).__name__}: {str(cause).rstrip('.')}.{keys}"


def _preview(records: Records, place: int) -> str:
    text = " ".join(repr({name: column[place] for name, column in records.items()}).split())
    return text if len(text) <= 200 else f"{text[:200]}..."
