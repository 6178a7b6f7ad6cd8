"""Sampler: the indices of each batch, for use with a DataLoader."""

import sys
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from torch.utils.data import DistributedSampler

from ..format import UsageError
from .indices import Indices
from .progress import Progress
from .schedule import Cursor, Steps

_REMEMBERED = 2**14  # far more batches than any DataLoader runs ahead


class Sampler(Progress, DistributedSampler[Indices]):  # type: ignore[override]
    """Use it as `DataLoader(reader, sampler=sampler, batch_size=None)`. `Progress` has the options.

    It is a DistributedSampler so that frameworks know that it has split the data among ranks already.
    """

    _pass: "_Pass | None" = None

    def __iter__(self) -> "_Pass":
        if sys._getframe(1).f_globals.get("__name__", "").startswith("accelerate."):
            raise UsageError(
                "accelerate would split this Sampler's batches among ranks a second time. "
                "Use a shardset Loader, or don't pass this DataLoader to prepare()."
            )
        return _Pass(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pass": None}

    def state_dict(self, batches_consumed: int | None = None) -> dict[str, Any]:
        """A stock DataLoader's workers run ahead of the loop, so there pass the batches that this loop has received."""
        current = self._pass
        if batches_consumed is None:
            if current is not None and current.sent and not current.watched:
                raise UsageError(
                    "DataLoader workers run ahead of the loop, so this state could skip samples. "
                    "Pass batches_consumed=, or use StatefulDataLoader or a shardset Loader."
                )
            return super().state_dict()
        taken, cursors = (current.taken, current.cursors) if current is not None else (0, deque([self._cursor]))
        if not taken - len(cursors) < batches_consumed <= taken:
            raise UsageError(f"batches_consumed is {batches_consumed:,}, but this loop has been given {taken:,}.")
        return self._state(cursors[batches_consumed - taken - 1])

    def set_epoch(self, epoch: int) -> None:
        if self._pass is not None and self._pass.is_ahead():
            self.seek(epoch)
        super().set_epoch(epoch)

    def _move(self, cursor: Cursor, restored: bool = False) -> None:
        self._pass = None
        super()._move(cursor, restored)


class _Pass:
    """One loop over a Sampler. Making it changes nothing. Its state methods are for StatefulDataLoader."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._batches = sampler, sampler._run(self._produce)
        self.cursors: deque[Cursor] = deque()
        self.taken = 0
        self.watched = False  # by a StatefulDataLoader, which matches each state to its batch
        self.sent = False  # to worker processes
        self._done = False

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Indices:
        sampler = self._sampler
        if self._done and not self.taken:
            raise StopIteration
        if sampler._pass is not self:
            self._begin()
        indices, end = next(self._batches), self._end
        self.taken += 1
        self.cursors.append(sampler._cursor)
        self._done = end is not None and sampler.epoch >= end
        return indices

    def is_ahead(self) -> bool:
        """Whether batches have gone to worker processes, and the loop stopped short of its end."""
        return self.sent and not self._done

    def state_dict(self) -> dict[str, Any]:
        self.watched = True
        return {"done": self._done}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._done, self.watched = state["done"], True

    def _begin(self) -> None:
        sampler = self._sampler
        if sampler._pass is not None and sampler._pass.is_ahead() and sampler.order != "sequential":
            raise UsageError(
                "The last loop stopped while DataLoader workers had run ahead, so carrying on would skip samples. Call "
                "sampler.load_state_dict(sampler.state_dict(batches_consumed=n)), or set_epoch() to start an epoch."
            )
        sampler._pass, self._end = self, sampler._end()
        self.cursors = deque([sampler._cursor], _REMEMBERED)

    def _note_sent(self) -> None:
        self.sent = True

    def _produce(self, schedule: Iterator[Steps]) -> Generator[tuple[Indices, Cursor, bool], None, None]:
        for steps in schedule:
            bounds = steps.bounds.tolist()
            for start, stop, cursor, filler in zip(bounds, bounds[1:], steps.cursors, steps.filler, strict=False):
                indices = Indices(steps.samples[start:stop], self._sampler.seed, steps.epoch, filler, self._note_sent)
                yield indices, cursor, filler
