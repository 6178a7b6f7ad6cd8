"""Sampler: the indices of each batch, for use with a DataLoader."""

from collections import deque
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from ...format import UsageError
from ..options import whole_number
from ..sampling.indices import Indices
from ..sampling.position import Cursor, Loop
from ..sampling.schedule import Steps
from . import lightning
from .callers import batches_ahead, caller, is_called_for
from .sampling import Sampling

_REMEMBERED = 2**14  # far more batches than any DataLoader runs ahead
_ONE_LOOP = (
    "A StatefulDataLoader with workers saves only its latest loop, so no other may run inside it. "
    "To look at a batch there, use reader[sampler.peek(epoch)]."
)


@dataclass
class _Trail:
    """What one loop was given, and how much of that has come out of its DataLoader's workers."""

    loop: Loop
    cursors: deque[Cursor]  # before its first batch, and after each
    ahead: int
    watched: bool  # by a StatefulDataLoader, which matches each state to its batch
    given: int = 0
    asked: int = 0
    is_open: bool = True
    is_replaced: bool = False  # by a later loop, whose states that StatefulDataLoader now gives

    @property
    def received(self) -> int:
        return min(self.given, max(0, self.asked - self.ahead))

    @property
    def is_ahead(self) -> bool:
        """Whether the sampler stands past batches that the loop has not received."""
        return self.received < self.given and (self.is_open or not self.loop.is_look)


class Sampler(Sampling, DistributedSampler[Indices], BatchSampler):  # type: ignore[override]
    """Use it as `DataLoader(reader, sampler=sampler, batch_size=None)`. `Sampling` has the options.

    Its base classes tell frameworks that it has split the data among ranks, and made batches, already.
    """

    _trail: _Trail | None = None  # of the loop that is running, or else of the last

    def __iter__(self) -> "_Pass":  # type: ignore[override]
        return _Pass(self)

    @property
    def sampler(self) -> "Sampler":  # type: ignore[override]
        """Frameworks look inside a batch sampler: Lightning to set the epoch, and accelerate as it prepares one."""
        if caller(("accelerate",), depth=1):
            raise UsageError(
                "accelerate would split this Sampler's batches among ranks a second time, and read ahead of its state. "
                "Use a shardset Loader, or don't pass this DataLoader to prepare()."
            )
        return self

    @property
    def filler(self) -> bool:
        if self._trail is not None and self._trail.ahead:
            raise UsageError(
                "DataLoader workers run ahead of the loop, so filler would be that of a later batch. "
                "Use a shardset Loader, or do without filler: drop_last=True, or even=False and DDP's join()."
            )
        return super().filler

    def state_dict(self, batches_consumed: int | None = None) -> dict[str, Any]:
        """A stock DataLoader's workers run ahead of the loop, so there pass the batches that this loop has received."""
        trail = self._trail
        if batches_consumed is None:
            if trail is not None and trail.is_ahead and not trail.watched:
                raise UsageError(
                    "DataLoader workers run ahead of the loop, so this state could skip samples. "
                    "Pass batches_consumed=, or use StatefulDataLoader or a shardset Loader."
                )
            return super().state_dict()
        given, cursors = (trail.given, trail.cursors) if trail is not None else (0, deque([self._position.saved]))
        if not given - len(cursors) < whole_number("batches_consumed", batches_consumed, 0) <= given:
            raise UsageError(f"batches_consumed is {batches_consumed:,}, but this loop has been given {given:,}.")
        return self._course.save(cursors[batches_consumed - given - 1], self._identity)

    def set_epoch(self, epoch: int) -> None:
        """As with a DistributedSampler, this is for the next loop, and after a `break` it starts the epoch again."""
        if lightning.sets_epoch(self, epoch := whole_number("epoch", epoch, 0)):
            return
        if self.placed is not None:
            self._position.set_epoch(epoch, follow=False)
        else:
            self.place(Cursor(epoch), follow=False)

    def peek(self, epoch: int, position: int = 0) -> Indices:
        """This rank's indices of the step that begins at a position. Nothing moves."""
        return next(_indices(iter([self._step_at(epoch, position)])))[0]

    def place(self, cursor: Cursor, restored: bool = False, follow: bool = True) -> None:
        self._trail = None
        super().place(cursor, restored, follow)


class _Pass:
    """One loop over a Sampler. Making it changes nothing. Its state methods are for StatefulDataLoader."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._done, self._watched = sampler, False, False
        self._trail: _Trail | None = None
        self._outer: _Trail | None = None

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Indices:
        sampler, trail = self._sampler, self._trail or self._begin()
        if trail is not None and trail.is_replaced:
            raise UsageError(_ONE_LOOP)
        if trail is None or not trail.is_open:
            raise StopIteration
        sampler._trail, trail.asked = trail, trail.asked + 1
        if trail.asked == trail.ahead + 1:  # the loop is receiving its first batch
            trail.loop.by_hand = is_called_for()
        elif trail.asked == trail.ahead + 2 and trail.loop.is_look:
            sampler._commit(trail.loop)
        if (indices := next(self._batches, None)) is None:
            self._done = True
            if trail.ahead and trail.given:  # the loop is still at work on a batch, and won't ask again after the last
                sampler._position.hand_over(trail.loop, trail.loop.cursor, trail.loop.filler)
                if not trail.is_ahead:
                    sampler._position.commit(trail.loop)
            else:
                sampler._position.finish(trail.loop)
                self._close(trail)
            raise StopIteration
        trail.given += 1
        trail.cursors.append(trail.loop.cursor)
        self._done = (end := sampler._end_of(trail.loop)) is not None and trail.loop.cursor.epoch >= end
        return indices

    def __del__(self) -> None:
        if self._trail is not None and self._trail.is_open:
            self._sampler._position.end(self._trail.loop)
            self._close(self._trail)

    def state_dict(self) -> dict[str, Any]:
        self._watch()
        return {"done": self._done}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._watch()
        self._done = state["done"]

    def _watch(self) -> None:
        self._watched = True
        if self._trail is not None:
            self._trail.watched = True

    def _begin(self) -> _Trail | None:
        sampler, last = self._sampler, self._sampler._trail
        # A StatefulDataLoader keeps an abandoned loop until the next has begun.
        was_broken = last and last.is_ahead and not last.loop.is_look and (last.watched or not last.is_open)
        if was_broken and sampler.order != "sequential" and not self._done:
            raise UsageError(
                "The last loop stopped while DataLoader workers had run ahead, so carrying on would skip samples. Call "
                "sampler.load_state_dict(sampler.state_dict(batches_consumed=n)), or set_epoch() to start an epoch."
                + (f" {_ONE_LOOP}" if last and last.watched else "")
            )
        if last and last.is_open and last.watched and last.ahead:
            last.is_replaced, last.is_open = True, False
            sampler._position.end(last.loop)
        if self._done or (loop := sampler._begin()) is None:
            self._done = True
            return None
        self._batches, self._outer = sampler._run(loop, _indices), last if last and last.is_open else None
        self._trail = _Trail(loop, deque([loop.start], _REMEMBERED), batches_ahead(), self._watched)
        return self._trail

    def _close(self, trail: _Trail) -> None:
        trail.is_open = False
        if self._sampler._trail is trail and self._outer and not self._sampler._position.is_idle:
            self._sampler._trail = self._outer


def _indices(schedule: Iterator[Steps]) -> Generator[tuple[Indices, Cursor, bool], None, None]:
    for steps in schedule:
        bounds = steps.bounds.tolist()
        for start, stop, cursor, filler in zip(bounds, bounds[1:], steps.cursors, steps.filler, strict=False):
            yield Indices(steps.samples[start:stop], steps.epoch.of(slice(start, stop)), filler), cursor, filler
