"""Sampler: the indices of each batch, for use with a DataLoader."""

import sys
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from ...format import UsageError
from ..sampling.indices import Indices
from ..sampling.schedule import Cursor, Steps
from .sampling import Sampling

_REMEMBERED = 2**14  # far more batches than any DataLoader runs ahead


class Sampler(Sampling, DistributedSampler[Indices], BatchSampler):  # type: ignore[override]
    """Use it as `DataLoader(reader, sampler=sampler, batch_size=None)`. `Sampling` has the options.

    Its base classes tell frameworks that it has split the data among ranks, and made batches, already.
    """

    _pass: "_Pass | None" = None
    _interrupted: "_Pass | None" = None  # by set_epoch

    def __iter__(self) -> "_Pass":  # type: ignore[override]
        return _Pass(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pass": None, "_interrupted": None}

    @property
    def sampler(self) -> "Sampler":  # type: ignore[override]
        """Frameworks look inside a batch sampler: Lightning to set the epoch, and accelerate as it prepares one."""
        if sys._getframe(1).f_globals.get("__name__", "").startswith("accelerate."):
            raise UsageError(
                "accelerate would split this Sampler's batches among ranks a second time, and read ahead of its state. "
                "Use a shardset Loader, or don't pass this DataLoader to prepare()."
            )
        return self

    @property
    def filler(self) -> bool:
        if self._pass is not None and self._pass.sent:
            raise UsageError(
                "DataLoader workers run ahead of the loop, so filler would be that of a later batch. "
                "Use a shardset Loader, or do without filler: drop_last=True, or even=False and DDP's join()."
            )
        return super().filler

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
        """As with a DistributedSampler, this is for the next loop: Lightning's workers have begun theirs by now."""
        begun = self._pass if self._pass is not None and self._pass.taken else self._interrupted
        if begun is not None:
            self.seek(epoch)
        super().set_epoch(epoch)
        self._interrupted = begun

    def _move(self, cursor: Cursor, restored: bool = False) -> None:
        self._pass = self._interrupted = None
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
        if sampler._interrupted is self:
            sampler._move(self.cursors[-1])
            sampler._pass = self
        elif sampler._pass is not self:
            self._begin()
        self._done = True  # unless there is a batch: with even=False, this rank may end before the epoch does
        indices, end = next(self._batches), self._end
        self.taken += 1
        self.cursors.append(sampler._cursor)
        self._done = end is not None and sampler.epoch >= end
        return indices

    def _is_ahead(self) -> bool:
        """Whether batches have gone to worker processes, and the loop stopped short of its end."""
        return self.sent and not self._done

    def state_dict(self) -> dict[str, Any]:
        self.watched = True
        return {"done": self._done}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._done, self.watched = state["done"], True

    def _begin(self) -> None:
        sampler = self._sampler
        if sampler._pass is not None and sampler._pass._is_ahead() and sampler.order != "sequential":
            raise UsageError(
                "The last loop stopped while DataLoader workers had run ahead, so carrying on would skip samples. Call "
                "sampler.load_state_dict(sampler.state_dict(batches_consumed=n)), or set_epoch() to start an epoch."
            )
        sampler._pass, sampler._interrupted, self._end = self, None, sampler._end()
        self.cursors = deque([sampler._cursor], _REMEMBERED)

    def _note_sent(self) -> None:
        self.sent = True

    def _produce(self, schedule: Iterator[Steps]) -> Generator[tuple[Indices, Cursor, bool], None, None]:
        for steps in schedule:
            bounds = steps.bounds.tolist()
            for start, stop, cursor, filler in zip(bounds, bounds[1:], steps.cursors, steps.filler, strict=False):
                indices = Indices(steps.samples[start:stop], self._sampler.seed, steps.epoch, filler, self._note_sent)
                yield indices, cursor, filler
