"""Loader: finished batches, read ahead by threads."""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import torch

from ...format import UsageError
from ..batch.plan import Plan
from ..options import whole_number
from ..reader import Reader, require_stock
from ..sampling.epoch import Epoch
from ..sampling.ranks import own_cpus
from ..sampling.schedule import Cursor, Steps
from .device import Transfer
from .lightning import EpochHook
from .limits import BatchSize
from .prefetch import prefetched
from .sampling import Sampling

Group = tuple[list[Any], Any, list[Cursor], list[bool]]

_MOST_THREADS = 4
_GROUP_BYTES, _GROUP_BATCHES = 2**24, 32  # small batches cross the thread boundary together
_PLAN_SPANS = 2**19  # which bounds a plan's memory where a sample has many


class Loader(Sampling):
    """Loop over it for an epoch of batches. It needs no worker processes, since the gather releases the GIL.

    threads: how many fill batches beside the loop's own, which helps whenever it would otherwise wait. By default
        the rest of this rank's share of the CPUs, from 1 to 4.
    prefetch: how many batches, or groups of small ones, are read ahead; by default three more than the threads.
    transform: a function of each batch, run in any of those threads, in no fixed order.
    pin_memory, device: where the tensors end up. A CUDA device implies pinning.
    `Sampling` has the other options.
    """

    reader: Reader

    def __init__(
        self,
        reader: Reader,
        batch_size: BatchSize | None = None,
        *,
        threads: int | None = None,
        prefetch: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> None:
        require_stock(reader, "Loader")
        if "num_workers" in options:
            raise UsageError("A Loader has no worker processes. Leave num_workers out, or set threads=.")
        super().__init__(reader, batch_size, **options)
        self.threads = None if threads is None else whole_number("threads", threads, 0)
        self.prefetch = None if prefetch is None else whole_number("prefetch", prefetch)
        self.transform, self.pin_memory = transform, pin_memory
        self.device = None if device is None else torch.device(device)
        self.sampler, self.batch_sampler = EpochHook(self), None  # what Lightning looks for

    def __iter__(self) -> Iterator[Any]:
        return self._run(self._produce)

    def _produce(self, schedule: Iterator[Steps]) -> Generator[tuple[Any, Cursor, bool], None, None]:
        transfer = Transfer(self.device, self.pin_memory)
        threads = max(1, min(_MOST_THREADS, own_cpus() - 1)) if self.threads is None else self.threads
        plans = self._plans(schedule, transfer)
        inline = (task() for tasks in plans for task in tasks)
        with closing(prefetched(plans, threads, self.prefetch or threads + 3) if threads else inline) as groups:
            for batches, event, cursors, fillers in groups:
                batches.reverse()  # popping them leaves the loop with the only reference, so their buffers are reused
                for cursor, filler in zip(cursors, fillers, strict=True):
                    yield transfer.receive(batches.pop(), event), cursor, filler

    def _plans(self, schedule: Iterator[Steps], transfer: Transfer) -> Iterator[list[Callable[[], Group]]]:
        # Blocks are meant for the kernel's read-ahead. An unshuffled order may still be scattered by its batching.
        scattered, most = {"blocks": False, "sequential": None}.get(self.order, True), 1
        for rest in schedule:
            while rest.cursors:
                steps, rest = rest.cut(most)
                plan = self.reader.plan(steps.samples, steps.bounds, Epoch(self.seed, steps.epoch), scattered)
                most = max(1, _PLAN_SPANS * len(steps.cursors) // max(1, plan.span_count))
                yield self._tasks(plan, steps, transfer)

    def _tasks(self, plan: Plan, steps: Steps, transfer: Transfer) -> list[Callable[[], Group]]:
        count = len(steps.cursors)
        # A transform may be slow, and should keep every thread busy.
        size = 1 if self.transform else max(1, min(count // 4, _GROUP_BATCHES, _GROUP_BYTES // max(1, *plan.sizes())))
        firsts = [*range(0, count, size), count]
        return [functools.partial(self._fill, plan, steps, a, b, transfer) for a, b in itertools.pairwise(firsts)]

    def _fill(self, plan: Plan, steps: Steps, first: int, stop: int, transfer: Transfer) -> Group:
        with transfer.context():
            batches = [self.reader.unwrap(batch) for batch in plan.fill(first, stop, transfer.allocate)]
            if self.transform is not None:
                batches = [self.transform(batch) for batch in batches]
            return *transfer.send(batches), steps.cursors[first:stop], steps.filler[first:stop]
