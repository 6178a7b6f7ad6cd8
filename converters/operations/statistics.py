"""`stats`: the statistics of each channel of a field."""

import copy
import functools
import logging
import math
import operator
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, fields

import numpy as np

from ...format import Field, Store, UsageError
from ...format.dtypes import Array
from ...format.errors import StrPath
from ..containers.stored import FieldRun, bytes_of, first_element, narrowed, runs_of
from ..jobs.cutting import default_task_size, ranges
from ..jobs.fingerprint import digest_of
from ..jobs.folding import fold
from ..jobs.running import Call, Progress
from ..jobs.workers import Workers
from .moments import COUNT, GREATEST, INFINITIES, LEAST, MEAN, NANS, SPREAD, joined, moments_of, no_moments

RUN_BYTES = 16 << 20
LEAST_TASK_BYTES = 32 << 20
logger = logging.getLogger("shardset")


@dataclass(frozen=True)
class Stats:
    """Arrays with an entry for each channel. `axis` are the axes of an item's value that were pooled.

    `count` is of the finite values, which alone enter `mean`, `std`, `min` and `max`; without any, those are NaN.
    `std` divides by the count, as numpy's does.
    """

    count: Array
    mean: Array
    std: Array
    min: Array
    max: Array
    nans: Array
    infinities: Array
    axis: tuple[int, ...]

    def arrays(self) -> dict[str, Array]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name != "axis"}


def stats(
    path: StrPath | Store,
    field: str,
    *,
    axis: int | Iterable[int] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Stats:
    """The count, mean, std, min and max of each channel of a field, and its NaNs and infinities, in one pass.

    All items are pooled, and so are the axes of their values that `axis` names. By default those are the axes that
    vary, so `[T, 80]` and `[80, T]` both have 80 channels. If none varies, it is the first of several.
    """
    store = narrowed(path if isinstance(path, Store) else Store(path), [field])
    channels = _Channels(store.field(field), _pooled_axes(store.field(field), axis))
    shares = channels.shares()
    calls = [Call(size, functools.partial(_measure, store, channels.pooled, share)) for size, share in shares]
    key = digest_of(("stats", channels.field.digest, channels.pooled, shares))
    pool = Workers(workers, executor, scheduler).for_copying(sum(call.size for call in calls))
    total = fold(calls, joined, no_moments(channels.count), key, pool, progress)
    return _as_stats(total.reshape(len(total), *channels.shape), channels.pooled)


def _pooled_axes(field: Field, axis: int | Iterable[int] | None) -> tuple[int, ...]:
    if field.kind != "array" or field.dtype.kind == "c":
        raise UsageError(f"stats needs real numbers, but {field.name!r} is {field.describe()}.", field.root)
    rank, varying = len(field.shape), tuple(number for number, size in enumerate(field.shape) if size is None)
    if axis is None and not varying and rank > 1:
        said = "No axis of %r varies, so its first is taken for time and pooled. Confirm or change that with axis=."
        logger.warning(said, field)
        return (0,)
    if axis is None:
        return varying
    given = [operator.index(each) for each in (axis if isinstance(axis, Iterable) else [axis])]
    if missing := [each for each in given if not -rank <= each < rank]:
        raise UsageError(f"{field!r} has no axis {missing[0]}.", field.root)
    pooled = tuple(sorted({each % rank for each in given}))
    if not set(varying) <= set(pooled):
        raise UsageError(f"axis names the axes to pool, and in {field!r} must include {varying}.", field.root)
    return pooled


@dataclass(frozen=True)
class _Channels:
    """Reads a field as arrays [values, channels]."""

    field: Field
    pooled: tuple[int, ...]

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.field.shape)) if axis not in self.pooled]

    @property
    def shape(self) -> list[int]:
        return [self.field.shape[axis] or 0 for axis in self.kept]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def come_last(self) -> bool:
        """If so, the stored values are such an array already, and where the items end does not matter."""
        return self.pooled == tuple(range(len(self.pooled)))

    def shares(self) -> list[tuple[int, range]]:
        """Each task's bytes, and its rows of that array or else its items."""
        field, elements = self.field, first_element(self.field, self.field.items)
        if not elements:
            return []
        size, row_size = elements * field.dtype.itemsize, self.count * field.dtype.itemsize
        task_size = default_task_size(size, LEAST_TASK_BYTES, 0)
        if self.come_last:
            return [((b - a) * row_size, range(a, b)) for a, b in ranges(elements // self.count, size, task_size)]
        return [(bytes_of([field], run), run) for run in runs_of([field], range(field.items), task_size)]

    def read(self, share: range) -> Iterator[Array]:
        if not self.come_last:
            runs = runs_of([self.field], share, RUN_BYTES)
            yield from (
                self._transposed(run) for each in runs if (run := FieldRun.read(self.field, each)).elements.size
            )
            return
        step = max(1, RUN_BYTES // (self.count * self.field.dtype.itemsize))
        for start in share[::step]:
            stop = min(start + step, share.stop)
            yield self.field.values.borrow(start * self.count, stop * self.count).reshape(-1, self.count)

    def _transposed(self, run: FieldRun) -> Array:
        order, count = [*self.pooled, *self.kept], self.count
        tables = [value.transpose(order).reshape(-1, count) for value in run.arrays(run.elements)]
        return np.concatenate(tables, out=np.empty((run.elements.size // count, count), run.elements.dtype))


def _measure(store: Store, pooled: tuple[int, ...], share: range) -> Array:
    [field] = copy.copy(store).fields.values()  # The copy's maps go when the task ends.
    channels = _Channels(field, pooled)
    parts = map(moments_of, channels.read(share))
    return functools.reduce(joined, parts, no_moments(channels.count))


def _as_stats(total: Array, pooled: tuple[int, ...]) -> Stats:
    count, nans, infinities = (np.asarray(total[row], np.int64) for row in (COUNT, NANS, INFINITIES))
    mean, spread, least, greatest = (np.where(count, total[row], np.nan) for row in (MEAN, SPREAD, LEAST, GREATEST))
    return Stats(count, mean, np.asarray(np.sqrt(spread / count)), least, greatest, nans, infinities, pooled)
