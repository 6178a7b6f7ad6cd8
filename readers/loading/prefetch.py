"""Runs work ahead of a loop, in threads that end with it."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

import torch

from ...format import system

T = TypeVar("T")
Work = Callable[[], T]
_NAME = "shardset-loader"


def prefetched(plans: Iterator[list[Work[T]]], threads: int, depth: int) -> Generator[T, None, None]:
    """The results of every task of every plan, in order, with up to `depth` tasks under way.

    One more thread prepares the next plan. An error comes out at its own place in the order.
    """
    pipeline, process = _Pipeline(plans, threads, depth), os.getpid()
    try:
        while pipeline.top_up(needed=True):
            yield pipeline.take()
    finally:
        if os.getpid() == process:  # a forked child has none of the threads, and may have their locks
            pipeline.close()


class _Pipeline(Generic[T]):
    def __init__(self, plans: Iterator[list[Work[T]]], threads: int, depth: int) -> None:
        self._plans, self._depth = plans, depth
        self._planner, self._workers = (ThreadPoolExecutor(count, _NAME, _work_alone) for count in (1, threads))
        self._waiting = deque(next(plans, ()))  # planned here, so that the first batch has no thread to wait for
        self._running: deque[tuple[Future[T], Work[T]]] = deque()
        self._upcoming: Future[list[Work[T]] | None] | None = None
        if self._waiting:
            first = self._waiting.popleft()
            self._running.append((_run_now(first), first))
            self._upcoming = self._planner.submit(next, plans, None)

    def top_up(self, needed: bool) -> bool:
        """Start tasks, waiting for a plan only if one is `needed` and none is running. Returns whether any is."""
        while len(self._running) < self._depth:
            plan = self._upcoming
            if self._waiting:
                task = self._waiting.popleft()
                self._running.append((self._workers.submit(task), task))
            elif plan is not None and ((needed and not self._running) or (plan.done() and not plan.exception())):
                tasks = plan.result()
                self._waiting.extend(tasks or ())
                self._upcoming = None if tasks is None else self._planner.submit(next, self._plans, None)
            else:
                break
        return bool(self._running)

    def take(self) -> T:
        """The next result. Rather than sleep until it is ready, the loop's thread does tasks that none has begun."""
        for number in range(len(self._running)):
            if self._running[0][0].done():
                break
            future, task = self._running[number]
            if future.cancel():
                self._running[number] = _run_now(task), task
        result = self._running.popleft()[0].result()
        self.top_up(needed=False)
        return result

    def close(self) -> None:
        # The garbage collector can close the loop in one of these threads, which can't wait for itself.
        wait = not threading.current_thread().name.startswith(_NAME)
        for pool in (self._planner, self._workers):
            pool.shutdown(wait, cancel_futures=True)


def _work_alone() -> None:
    """Each thread would start a pool of its own for torch's operations. `set_num_threads` would reach others too."""
    torch.get_num_threads()  # torch sets a thread up on its first call, which would undo the limit
    system.limit_thread_pools(torch._C.__file__)


def _run_now(task: Work[T]) -> Future[T]:
    future: Future[T] = Future()
    try:
        future.set_result(task())
    except Exception as error:
        future.set_exception(error)
    return future
