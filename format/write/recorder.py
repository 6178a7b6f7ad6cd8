"""One field of a Writer: buffers small values, and logs each item's shape for the index."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from ..commit.staging import Stage
from ..dtypes import Array, DType, Ints, can_store
from ..spec.manifest import Shape, row_shape
from .index import Draft, distinct, repeated
from .shards import ColumnWriter
from .value_types import ValueType

SMALL_BYTES = 2**18
VALUE_OVERHEAD = 160  # about what Python needs to remember a buffered value's number and shape
_LONG_RUN = 2**12  # records that are worth an entry of their own in memory
_NUMBERS = (int, float, np.number)


class FieldRecorder:
    """Except for `offer`, takes values that the Writer has already checked against `type`. Items count from `first`."""

    def __init__(self, stage: Stage, name: str, type: ValueType, shard_size: int, first: int = 0) -> None:
        self.name, self.type = name, type
        self._column = ColumnWriter(stage, "shards", name, shard_size)
        self._row: tuple[int, ...] | None = None
        self._hinted_row: tuple[int, ...] = ()  # from an `extend` of no items, in case none ever come
        self._log = stage.scratch()
        self._runs: list[Ints | int] = []  # a repeated record, or how many records come next in the log file
        self._logged = first
        self._numbers: list[int] = []
        self._shapes: list[tuple[int, ...]] = []
        self._buffer: list[bytes] = []
        self._buffered: DType = type.dtype
        self._usual_rank = -1  # of the arrays of that dtype that need no checks; -1 if all do

    def offer(self, number: int, value: Any) -> int:
        """Buffer a value if it is small and just like the last, as most are. Returns the memory it takes, or else 0."""
        if type(value) is not ndarray:
            if not isinstance(value, _NUMBERS):
                return 0
            value = np.asarray(value)
        if value.dtype is not self._buffered or value.ndim != self._usual_rank or (size := value.nbytes) >= SMALL_BYTES:
            return 0
        self._buffer.append(value.tobytes())
        self._shapes.append(value.shape)
        self._numbers.append(number)
        return size + VALUE_OVERHEAD  # type: ignore[no-any-return]

    def withdraw(self, number: int) -> None:
        """Forget what was offered for an item that is refused after all."""
        kept = bisect.bisect_left(self._numbers, number)
        del self._numbers[kept:], self._shapes[kept:], self._buffer[kept:]

    def append(self, number: int, array: Array) -> None:
        """Record the value of item `number`."""
        if array.size:
            if array.dtype != self._buffered:
                self.flush()
            usual = self.type.kind == "array" and array.dtype.isnative and can_store(array.dtype, self.type.dtype)
            self._buffered, self._usual_rank = array.dtype, array.ndim if usual else -1
        self._numbers.append(number)
        self._shapes.append(array.shape)
        if array.nbytes < SMALL_BYTES:
            self._buffer.append(array.tobytes())
        else:
            self.flush()
            self._write(array)

    def extend(self, number: int, array: Array, records: Ints, row: tuple[int, ...]) -> None:
        """Record the values of the items from `number` on, whose trailing axes are `row`."""
        self.flush()
        if not len(records):
            self._hinted_row = row
            return
        self._record(number, records)
        self._learn_row(row)
        self._write(array)

    def flush(self) -> None:
        if not self._numbers:
            return
        first, count, rank = self._numbers[0], len(self._numbers), self.type.rank
        dims = np.fromiter(itertools.chain.from_iterable(self._shapes), np.int64, count * rank).reshape(count, rank)
        records = np.zeros((self._numbers[-1] + 1 - first, 1 + rank), np.int64)
        where = slice(None) if len(records) == count else np.array(self._numbers) - first
        records[where, 0], records[where, 1:] = 1, dims
        self._record(first, records)
        same = (dims == dims[0]).all(axis=0) if rank > 1 else []
        self._learn_row(row_shape(tuple(n if fixed else None for n, fixed in zip(self._shapes[0], same, strict=False))))
        if data := b"".join(self._buffer):
            self._write(np.frombuffer(data, self._buffered).reshape(-1, *self._row or ()))
        self._numbers, self._shapes, self._buffer = [], [], []

    def finish(self, items: int) -> Draft:
        self.flush()
        self._record(items, repeated([0], 0))
        row = self._hinted_row
        fallback: Shape = (None,) * (self.type.rank - len(row)) + row
        return Draft(self.name, self.type, self._column.finish(), self._records, fallback)

    def _write(self, array: Array) -> None:
        self._column.write(array, self.type.dtype, self._row or ())

    def _learn_row(self, row: tuple[int, ...]) -> None:
        """Keep the trailing axes that all values so far share."""
        if self._row is not None:
            pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(row[::-1], self._row[::-1], strict=False))
            row = tuple(size for size, _ in pairs)[::-1]
        self._row = row

    def _record(self, number: int, records: Ints) -> None:
        for chunk in (repeated([0] * (1 + self.type.rank), number - self._logged), records):
            if not len(chunk):
                continue
            last, uniform = self._runs[-1] if self._runs else None, (distinct(chunk) == chunk[0]).all()
            if uniform and isinstance(last, ndarray) and (last[0] == chunk[0]).all():
                self._runs[-1] = repeated(chunk[0], len(last) + len(chunk))
            elif uniform and (last is None or len(chunk) >= _LONG_RUN):
                self._runs.append(repeated(chunk[0], len(chunk)))
            else:
                with open(self._log, "ab") as file:
                    file.write(np.ascontiguousarray(chunk).data)
                if isinstance(last, int) and last < _LONG_RUN:
                    self._runs[-1] = last + len(chunk)
                else:
                    self._runs.append(len(chunk))
        self._logged = number + len(records)

    def _records(self) -> Iterator[Ints]:
        position, width = 0, 1 + self.type.rank
        for run in self._runs:
            if isinstance(run, int):
                run = np.fromfile(self._log, np.int64, run * width, offset=position).reshape(run, width)
                position += run.nbytes
            yield run
