"""Fetches from a bucket what a loop's next batches will need, far enough ahead to keep the link busy."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...format.read.remote_column import Extent, RemoteColumn
from ...format.remote.pending import Abandoned
from ...format.spec.pages import PAGE
from ..batch.plan import Plan
from ..gather.holdings import Fetched, Holdings, Ranges, Wanted, request, requests_for
from ..reader import Reader
from ..sampling.lanes import Visits
from ..sampling.schedule import Steps
from .blocks import LaneBlock, LaneBlocks
from .waste import Tally

_AHEAD = 3 * 2**24  # bytes that are asked for, beyond those of the batches that the threads have
_HELD = 5 * 2**26  # bytes that are kept for later batches
_LEAST_REQUEST, _LEAST_GROUP = 2**15, 2**20  # what they count as, so that their numbers are bounded too
_GROUP = 2**23  # bytes that a group of batches may fetch for itself
_SMALL_COLUMN, _SMALL_STEP = 2**24, 2**16  # bytes of a column that may be kept whole, and of a request for it
_PROMPT = 2**25  # bytes of shards that the first batch waits for


class Requested(NamedTuple):
    """Batches `first` to `stop` of a plan."""

    plan: Plan
    steps: Steps
    first: int
    stop: int
    fetched: Fetched


class Ahead:
    """For one loop. Its batches are right whatever is held, since they fetch all that isn't."""

    def __init__(self, reader: Reader, order: str, visits: Callable[[Steps], Visits], tally: Tally) -> None:
        self._blocks = LaneBlocks(reader, visits) if order == "lanes" else None
        self._in_order, self._tally, self._holdings = order == "sequential", tally, Holdings()
        self._is_open, self._is_first, self._batch_cost = True, True, 1
        self._deferred: Wanted = {}  # what the first batch read past the cache, which the second brings into it

    def close(self) -> None:
        """Release the threads that wait for bytes."""
        self._is_open = False

    def groups(self, plans: Iterator[tuple[Plan, Steps]], size: Callable[[Plan, int], int]) -> Iterator[Requested]:
        """Runs of at most `size` batches, whose bytes are on their way.

        The first comes at once. An error comes at its own place, after the groups before it.
        """
        waiting, under_way, most = deque[tuple[Requested, int]](), 0, 0
        try:
            for group, cost in self._requested(plans, size):
                waiting.append((group, cost))
                under_way += cost
                del group
                while under_way > most:
                    under_way -= waiting[0][1]
                    yield waiting.popleft()[0]
                most = _AHEAD
        except Exception:
            yield from _drained(waiting)
            raise
        yield from _drained(waiting)

    def _requested(
        self, plans: Iterator[tuple[Plan, Steps]], size: Callable[[Plan, int], int]
    ) -> Iterator[tuple[Requested, int]]:
        for plan, steps in plans:
            footprint, count, stop = plan.footprint(), len(steps.cursors), 0
            is_kept, most = self._keep(footprint.ranges(0, count)), size(plan, count)
            blocks = self._blocks.begun_in(steps) if self._blocks and is_kept else deque()
            while stop < count:
                first, stop = stop, min(count, stop + max(1, min(most, _GROUP // self._batch_cost)))
                fetched, cost = self._request(footprint.ranges(first, stop), blocks, steps, first, stop)
                yield Requested(plan, steps, first, stop, fetched), max(_LEAST_GROUP, cost)

    def _request(
        self, wanted: Wanted, blocks: deque[LaneBlock], steps: Steps, first: int, stop: int
    ) -> tuple[Fetched, int]:
        """For one group: the blocks that it begins, and then whatever it still lacks. The cost is in bytes."""
        if not self._is_open:
            raise Abandoned
        cost = 0
        while blocks and blocks[0].step < stop:
            cost += self._hold(blocks.popleft())
        fetched, own_cost = self._fetch(wanted, int(steps.bounds[stop] - steps.bounds[first]))
        self._batch_cost = 1 + own_cost // (stop - first)
        if self._blocks:
            self._holdings.release(self._blocks.moment(steps, stop))
        return fetched, cost + own_cost

    def _keep(self, wanted: Wanted) -> bool:
        """Fill the cache, if there is one. The first batch gets ranges instead, so that a job starts at once."""
        is_first, self._is_first = self._is_first, False
        can_wait = is_first and all(column.remote.has_ranges for column in wanted)
        if can_wait and sum(column.to_download(*ranges) for column, ranges in wanted.items()) > _PROMPT:
            self._deferred = wanted
            return False
        for column, ranges in (*wanted.items(), *self._deferred.items()):
            column.keep(*ranges, self._is_wanted, self._in_order)
        self._deferred = {}
        return True

    def _hold(self, block: LaneBlock) -> int:
        cost = 0
        for column, runs in block.runs.items():
            if self._holdings.size + column.width * sum(stop - start for start, stop in runs) <= _HELD:
                self._holdings.hold(column, extents := request(column, runs), block.until)
                self._tally.add(column, extents, is_block=True)
                cost += _cost(extents)
            else:
                self._tally.has_overflowed = True
        return cost

    def _fetch(self, wanted: Wanted, samples: int) -> tuple[Fetched, int]:
        needed, cost = {}, 0
        for column, ranges in wanted.items():
            held, missing = self._holdings.split(column, ranges)
            if is_small := self._is_small(column, missing):
                step = int(_SMALL_STEP / column.width)
                missing = Ranges(
                    missing.starts // step * step, (-(-missing.stops // step) * step).clip(max=len(column))
                )
            extents = request(column, requests_for(column, missing))
            if is_small:
                self._holdings.hold(column, extents)
            elif not self._deferred:  # or else the cache is about to take over
                self._tally.add(column, extents)
            needed[column], cost = held + extents, cost + _cost(extents)
        self._tally.deliver(samples, wanted)
        return Fetched(needed, self._is_wanted), cost

    def _is_small(self, column: RemoteColumn, missing: Ranges) -> bool:
        """Labels and the like would cost a request for each sample. They are fetched in large steps, and kept."""
        fits = column.size <= _SMALL_COLUMN and self._holdings.size + column.size <= _HELD
        return fits and column.width * int((missing.stops - missing.starts).sum()) < len(missing.starts) * PAGE / 4

    def _is_wanted(self) -> bool:
        return self._is_open


def _cost(extents: list[Extent]) -> int:
    return sum(max(_LEAST_REQUEST, extent.size) for extent in extents)


def _drained(waiting: deque[tuple[Requested, int]]) -> Iterator[Requested]:
    while waiting:
        yield waiting.popleft()[0]
