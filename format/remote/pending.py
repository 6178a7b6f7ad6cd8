"""Requests that run in threads while their callers carry on.

Ctrl-C can't reach a thread that is inside obstore, so callers only ever wait, and on a raw lock, which it can't leave
stuck. A request that nobody refers to any more is never made.
"""

import _thread
import threading
import weakref
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from .bucket import Bucket

T = TypeVar("T")
Patience = Callable[[], bool]  # says whether a caller still wants to wait

_GLANCE = 0.05  # seconds between two looks at a caller's patience


class Abandoned(Exception):
    """The caller stopped waiting."""


def forever() -> bool:
    return True


class Pending(Generic[T]):
    """The result of a call, for which any number of threads may wait."""

    def __init__(self, bucket: Bucket, call: Callable[[], T]) -> None:
        self._bucket, self._call, self.done = bucket, call, False
        self.error: BaseException | None = None
        self._waiters: deque[_thread.LockType] = deque()

    def run(self) -> None:
        try:
            self._result = self._call()
        except BaseException as error:  # or its waiters would wait for ever
            self.error = error
        del self._call
        self.done = True
        while self._waiters:
            self._waiters.popleft().release()

    def result(self, patience: Patience = forever) -> T:
        if not self.done:
            self._wait(patience)
        if self.error is not None:
            raise self.error.with_traceback(None)
        return self._result

    def _wait(self, patience: Patience) -> None:
        self._bucket.refuse_fork()
        lock = _thread.allocate_lock()
        lock.acquire()
        self._waiters.append(lock)
        while not self.done and not lock.acquire(timeout=-1 if patience is forever else _GLANCE):
            if not patience():
                raise Abandoned


class ThreadTeam:
    """Calls begin in the order given, so one may wait for an earlier one.

    Calls that fetch more than `budget` bytes together would only delay the first of them, and each takes memory.
    """

    def __init__(self, threads: int, budget: int = 0) -> None:
        self._vacancies, self._budget, self._under_way = threads, budget, 0
        self._queue: SimpleQueue[tuple[weakref.ref[Pending[Any]], int]] = SimpleQueue()
        self._turn, self._room = threading.Lock(), threading.Condition()  # for the team's own threads alone

    def submit(self, bucket: Bucket, call: Callable[[], T], size: int = 0) -> Pending[T]:
        bucket.refuse_fork()
        pending = Pending(bucket, call)
        self._queue.put((weakref.ref(pending), size))
        if self._vacancies > 0:
            _thread.start_new_thread(self._serve, ())
            self._vacancies -= 1
        return pending

    def _serve(self) -> None:
        while True:
            reference, size = self._next()
            if pending := reference():
                pending.run()
            del pending
            with self._room:
                self._under_way -= size
                self._room.notify()

    def _next(self) -> tuple["weakref.ref[Pending[Any]]", int]:
        with self._turn:
            reference, size = self._queue.get()
            with self._room:
                self._room.wait_for(lambda: not size or self._under_way + size <= max(size, self._budget))
                self._under_way += size
        return reference, size


REQUESTS = ThreadTeam(96, budget=2**25)
DOWNLOADS = ThreadTeam(4)  # of whole files, each of which is many requests
