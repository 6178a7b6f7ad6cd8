"""Loader: finished batches, read ahead by threads."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from types import SimpleNamespace
from typing import Any

import torch

from ...format import UsageError
from ..batch.plan import Plan
from ..fetching.ahead import Ahead
from ..fetching.waste import Tally, Waste
from ..gather.holdings import Fetched
from ..kinds.mix import Mix
from ..options import flag, function_or_none, whole_number
from ..reader import Reader, require_stock
from ..sampling.epoch import AUGMENT
from ..sampling.lanes import Visits
from ..sampling.position import Cursor
from ..sampling.ranks import own_cpus
from ..sampling.schedule import Steps
from . import lightning
from .callers import is_called_for
from .device import Transfer
from .limits import BatchSize
from .prefetch import prefetched
from .sampling import Sampling

Group = tuple[list[Any], Any, list[Cursor], list[bool]]

_MOST_THREADS = 4
_GROUP_BYTES, _GROUP_BATCHES = 4 * 2**20, 32  # small batches change threads together, but still fit in the CPU's cache
_PLAN_SPANS = 2**19  # which bounds a plan's memory where a sample has many


class Loader(Sampling):
    """Loop over it for an epoch of batches. It needs no worker processes, since the gather releases the GIL.

    threads: how many fill batches beside the loop's own, which helps whenever it would otherwise wait. By default
        the rest of this rank's share of the CPUs, from 1 to 4.
    prefetch: how many batches, or groups of small ones, are read ahead; by default three more than the threads, or
        as many as the threads where bytes are fetched ahead from a bucket.
    augment: a function of a batch and a `torch.Generator`, run in those threads. The generator is seeded by the
        batch's place in the run, so a resumed run draws the same numbers.
    transform: a function of each batch, run after that as the loop's own code would be: in its thread, and in order.
    pin_memory, device: where the tensors end up. A CUDA device implies pinning.
    `Sampling` has the other options.
    """

    reader: Reader
    batch_sampler = None

    def __init__(
        self,
        reader: Reader,
        batch_size: BatchSize | None = None,
        *,
        threads: int | None = None,
        prefetch: int | None = None,
        augment: Callable[[Any, torch.Generator], Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> None:
        require_stock(reader, "Loader")
        if "num_workers" in options:
            raise UsageError("A Loader has no worker processes. Leave num_workers out, or set threads=.")
        if given := sorted(options.keys() & {"cache", "cache_size", "storage_options"}):
            raise UsageError(f"{given[0]}= goes with the URL: give it to the reader, or to its Store.")
        super().__init__(reader, batch_size, **options)
        is_regrouped = bool(self._weighting) or not isinstance(self._batching, int)
        self._waste = Waste(reader, self.order, self._orders.lane_count, is_regrouped)
        self.threads = None if threads is None else whole_number("threads", threads, 0)
        self.prefetch = None if prefetch is None else whole_number("prefetch", prefetch)
        self.augment, self.transform = function_or_none("augment", augment), function_or_none("transform", transform)
        self.pin_memory, self.device = flag("pin_memory", pin_memory), None if device is None else torch.device(device)

    def __iter__(self) -> Iterator[Any]:
        if (loop := self._begin()) is None:
            return
        loop.by_hand = is_called_for()
        try:
            with closing(self._run(loop, self._produce)) as batches:
                for batch in batches:
                    yield batch
                    if loop.is_look:
                        self._commit(loop)
            self._position.finish(loop)
        finally:
            self._position.end(loop)

    @property
    def sampler(self) -> SimpleNamespace:
        """Code that was written for a DataLoader calls `loader.sampler.set_epoch`."""
        return SimpleNamespace(set_epoch=self.set_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Start an epoch, unless it is under way. After a resume, epochs that were already finished are empty."""
        if not lightning.sets_epoch(self, epoch):
            self._position.set_epoch(whole_number("epoch", epoch, 0))

    def peek(self, epoch: int, position: int = 0) -> Any:
        """This rank's batch of the step that begins at a position, as a loop gets it. Nothing moves."""
        with closing(self._produce(iter([self._step_at(epoch, position)]))) as batches:
            return next(batches)[0]

    def _produce(self, schedule: Iterator[Steps]) -> Generator[tuple[Any, Cursor, bool], None, None]:
        transfer = Transfer(self.device, self.pin_memory)
        is_local = all(column.is_on_disk() for column in self.reader.gather.remote)
        with closing((self._local if is_local else self._fetching)(self._plans(schedule), transfer)) as groups:
            for batches, event, cursors, fillers in groups:
                batches.reverse()  # popping them leaves the loop with the only reference, so their buffers are reused
                for cursor, filler in zip(cursors, fillers, strict=True):
                    if self.transform is not None:
                        batches[-1:], event = transfer.send([self.transform(batches[-1])])
                    yield transfer.receive(batches.pop(), event), cursor, filler

    def _local(self, plans: Iterator[tuple[Plan, Steps]], transfer: Transfer) -> Generator[Group, None, None]:
        return self._groups((self._fills(plan, steps, transfer) for plan, steps in plans), helping=True)

    def _fetching(self, plans: Iterator[tuple[Plan, Steps]], transfer: Transfer) -> Generator[Group, None, None]:
        """The loop's thread doesn't help, as it would then wait for a later batch's bytes."""
        ahead = Ahead(self.reader, self.order, self._visits, Tally(self._waste, self._schedule().world))
        parts = ahead.groups(plans, self._group_size)
        fills: Iterator[list[Callable[[], Group]]] = (
            [functools.partial(self._fill, plan, steps, a, b, transfer, held)] for plan, steps, a, b, held in parts
        )
        with closing(self._groups(fills, helping=False)) as groups, closing(ahead):
            for group in groups:  # noqa: UP028  (`yield from` would wait for the threads before it released them)
                yield group

    def _visits(self, steps: Steps) -> Visits:
        number = int(steps.epoch.number)
        rules = self._course.rules(number)
        return rules.orders.lanes(rules.size, number).visits(steps.positions)

    def _groups(self, plans: Iterator[list[Callable[[], Group]]], helping: bool) -> Generator[Group, None, None]:
        """`augment` never runs in the loop's thread, whose autocast and grad mode would reach only some batches."""
        threads = max(1, min(_MOST_THREADS, own_cpus() - 1)) if self.threads is None else self.threads
        if not threads and self.augment is None:
            return (fill() for fills in plans for fill in fills)
        depth = (self.prefetch or threads + 3 * helping) if threads else 0
        return prefetched(plans, max(1, threads), depth, helping=helping and self.augment is None)

    def _plans(self, schedule: Iterator[Steps]) -> Iterator[tuple[Plan, Steps]]:
        # Blocks are meant for the kernel's read-ahead. An unshuffled order may still be scattered by its batching.
        is_shuffled = isinstance(self.reader, Mix) and self.order != "lanes"
        scattered = is_shuffled or {"blocks": False, "lanes": False, "sequential": None}.get(self.order, True)
        most = 1
        for rest in schedule:
            while rest.cursors:
                steps, rest = rest.cut(most)
                plan = self.reader.plan(steps.samples, steps.bounds.tolist(), steps.epoch, scattered)
                most = max(1, _PLAN_SPANS * len(steps.cursors) // max(1, plan.span_count))
                yield plan, steps

    def _fills(self, plan: Plan, steps: Steps, transfer: Transfer) -> list[Callable[[], Group]]:
        count = len(steps.cursors)
        firsts = [*range(0, count, self._group_size(plan, count)), count]
        return [functools.partial(self._fill, plan, steps, a, b, transfer) for a, b in itertools.pairwise(firsts)]

    def _group_size(self, plan: Plan, count: int) -> int:
        # Augmenting may be slow, and should keep every thread busy.
        return 1 if self.augment else max(1, min(count // 4, _GROUP_BATCHES, _GROUP_BYTES // max(1, plan.size())))

    def _fill(
        self, plan: Plan, steps: Steps, first: int, stop: int, transfer: Transfer, fetched: Fetched | None = None
    ) -> Group:
        with transfer.context(), torch.inference_mode(False):  # the same tensors, whichever thread this is
            batches = [
                self.reader.unwrap(batch) for batch in plan.fill(first, stop, transfer.allocate, fetched=fetched)
            ]
            if self.augment is not None:
                seeds = (int(steps.epoch.keys(AUGMENT, start)[0]) for start in steps.starts[first:stop])
                generators = (torch.Generator().manual_seed(seed) for seed in seeds)
                batches = list(map(self.augment, batches, generators))
            batches, event = transfer.send(batches) if self.transform is None else (batches, None)
            return batches, event, steps.cursors[first:stop], steps.filler[first:stop]
