"""Runs work ahead of a loop, in threads that end with it."""

import _thread
import atexit
import functools
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import torch

from ...format import system
from ..threads import Work

T = TypeVar("T")
Plans = Iterator[list[Callable[[], T]]]

_PATIENCE = 30  # seconds to wait for threads that were told to end
_crews: "weakref.WeakSet[_Crew]" = weakref.WeakSet()


def prefetched(plans: Plans[T], threads: int, depth: int, helping: bool = True) -> Generator[T, None, None]:
    """The results of every call of every plan, in order, with up to `depth` calls made ahead.

    One more thread prepares the next plan. An error comes out at its own place in the order. If the loop is `helping`,
    it makes calls that no thread has begun, rather than sleep.
    """
    pipeline = _Pipeline(plans, threads, depth, helping)
    try:
        pipeline.start()
        while pipeline.top_up(needed=True):
            yield pipeline.take()
    finally:
        pipeline.crew.close()


class _Pipeline(Generic[T]):
    def __init__(self, plans: Plans[T], threads: int, depth: int, helping: bool) -> None:
        self._next_plan, self._depth, self._helping = functools.partial(next, plans, None), depth, helping
        self._waiting: deque[Callable[[], T]] = deque()
        self._running: deque[Work[T]] = deque()
        self._upcoming: Work[list[Callable[[], T]] | None] | None = None
        self.crew = _Crew(threads, self)

    def start(self) -> None:
        """The first batch has no thread to wait for."""
        self._waiting.extend(self._next_plan() or ())
        if self._waiting:
            if self._helping:
                self._running.append(Work(self._waiting.popleft()))
                self._running[0].run(Exception)
            self.crew.start(wait=not self._helping)
            self._plan_ahead()

    def top_up(self, needed: bool) -> bool:
        """Start calls, waiting for a plan only if one is `needed` and none is running. Returns whether any is."""
        while len(self._running) < max(self._depth, needed):
            plan = self._upcoming
            if self._waiting:
                self._running.append(Work(self._waiting.popleft()))
                self.crew.calls.put(self._running[-1])
            elif plan is not None and ((needed and not self._running) or plan.succeeded):
                self._upcoming = None
                if calls := plan.result():
                    self._waiting.extend(calls)
                    self._plan_ahead()
            else:
                break
        return bool(self._running)

    def take(self) -> T:
        for work in self._running if self._helping else ():
            if self._running[0].done:
                break
            work.run(Exception)
        result = self._running.popleft().result()
        self.top_up(needed=False)
        return result

    def _plan_ahead(self) -> None:
        self._upcoming = Work(self._next_plan)
        self.crew.plans.put(self._upcoming)


class _Crew:
    """A planner, which starts and awaits the other threads, since the main thread can't safely do either."""

    def __init__(self, threads: int, owner: object) -> None:
        self.plans: SimpleQueue[Any] = SimpleQueue()  # in both, anything but Work means: end
        self.calls: SimpleQueue[Any] = SimpleQueue()
        self._count, self._process, self._closed = threads, os.getpid(), False
        self._hiring = Work(self._hire)
        self._threads: list[threading.Thread] = []
        self._members: set[int] = set()
        self._on_duty = _thread.allocate_lock()
        self._owner = weakref.ref(owner, self.plans.put)  # in case an interrupt cuts `close` short

    def start(self, wait: bool) -> None:
        _crews.add(self)
        _thread.start_new_thread(self._lead, ())
        if wait:
            self._hiring.result()

    def close(self) -> None:
        if os.getpid() != self._process or self._closed:  # a forked child has none of the threads
            return
        self._closed = True
        self.plans.put(None)
        # The garbage collector can close the loop in one of these threads, which can't wait for itself.
        if _thread.get_ident() not in self._members and self._on_duty.acquire(timeout=_PATIENCE):
            self._on_duty.release()

    def _lead(self) -> None:
        if not self._on_duty.acquire(blocking=False):  # the loop has ended already
            return
        try:
            self._members.add(_thread.get_ident())
            self._hiring.run()
            self._serve(self.plans)
            self._closed = True
            self.calls.put(None)
            while any(thread.is_alive() for thread in self._threads):  # `join` would list this thread for ever
                time.sleep(1e-4)
        finally:
            self._on_duty.release()

    def _hire(self) -> None:
        for _ in range(0 if self._closed else self._count):
            thread = threading.Thread(target=self._serve, args=(self.calls,), name="shardset-loader", daemon=True)
            thread.start()
            self._threads.append(thread)

    def _serve(self, queue: SimpleQueue[Any]) -> None:
        self._members.add(_thread.get_ident())
        if not self._closed:
            _work_alone()
        while isinstance(work := queue.get(), Work):
            if not self._closed:
                work.run()
            del work
        queue.put(None)


def _work_alone() -> None:
    """Each thread would start a pool of its own for torch's operations. `set_num_threads` would reach others too."""
    torch.get_num_threads()  # torch sets a thread up on its first call, which would undo the limit
    system.limit_thread_pools(torch._C.__file__)


@atexit.register
def _close_all() -> None:
    """A thread that is inside torch when Python shuts down aborts the process."""
    for crew in list(_crews):
        crew.close()
