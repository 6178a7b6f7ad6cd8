"""Runs work ahead of a loop, in threads that end with it."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_NAME = "shardset-loader"


def prefetched(plans: Iterator[list[Callable[[], T]]], threads: int, depth: int) -> Generator[T, None, None]:
    """The results of every task of every plan, in order, with up to `depth` tasks under way.

    One more thread prepares the next plan. An error comes out at its own place in the order.
    """
    planner, workers = ThreadPoolExecutor(1, _NAME), ThreadPoolExecutor(threads, _NAME)
    waiting: deque[Callable[[], T]] = deque()
    running: deque[Future[T]] = deque()
    upcoming: Future[list[Callable[[], T]] | None] | None = None
    process = os.getpid()

    def top_up(needed: bool) -> bool:
        """Wait for a plan only when there is nothing else to give the loop. Returns whether there is anything."""
        nonlocal upcoming
        while len(running) < depth:
            if waiting:
                running.append(workers.submit(waiting.popleft()))
            elif upcoming is not None and ((needed and not running) or (upcoming.done() and not upcoming.exception())):
                tasks = upcoming.result()
                waiting.extend(tasks or ())
                upcoming = None if tasks is None else planner.submit(next, plans, None)
            else:
                break
        return bool(running)

    try:
        waiting.extend(next(plans, ()))  # here, so that the first batch has no thread to wait for
        if waiting:
            first = waiting.popleft()()
            upcoming = planner.submit(next, plans, None)
            top_up(needed=False)
            yield first
            del first
        while top_up(needed=True):
            result = running.popleft().result()
            top_up(needed=False)
            yield result
    finally:
        if os.getpid() == process:  # a forked child has none of the threads, and may have their locks
            for pool in (planner, workers):
                # The garbage collector can close this generator in one of its own threads, which can't join itself.
                pool.shutdown(wait=not threading.current_thread().name.startswith(_NAME), cancel_futures=True)
