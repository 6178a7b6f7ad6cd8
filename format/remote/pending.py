"""Requests that run in threads while their callers carry on.

Ctrl-C can't reach a thread that is inside obstore, so callers only ever wait, and on a raw lock, which it can't leave
stuck. A request that nobody refers to any more is never made.
"""

import _thread
import weakref
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from .bucket import Bucket

T = TypeVar("T")
Patience = Callable[[], bool]

_GLANCE = 0.05  # seconds between two looks at a caller's patience


class Abandoned(Exception):
    """The caller stopped waiting."""


def forever() -> bool:
    return True


class Pending(Generic[T]):
    """The result of a call, for which any number of threads may wait."""

    def __init__(self, bucket: Bucket, call: Callable[[], T]) -> None:
        self._bucket, self._call, self.done = bucket, call, False
        self.error: Exception | None = None
        self._waiters: deque[_thread.LockType] = deque()

    def run(self) -> None:
        try:
            self._result = self._call()
        except BaseException as error:  # a panic in obstore is no Exception
            self.error = error if isinstance(error, Exception) else RuntimeError(repr(error))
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
    """Calls begin in the order given, so one may wait for an earlier one. Threads are started as they are needed."""

    def __init__(self, size: int) -> None:
        self._vacancies = size
        self._queue: SimpleQueue[weakref.ref[Pending[Any]]] = SimpleQueue()
        self._idle: deque[None] = deque()

    def submit(self, bucket: Bucket, call: Callable[[], T]) -> Pending[T]:
        bucket.refuse_fork()
        pending = Pending(bucket, call)
        try:
            self._idle.pop()
        except IndexError:
            if self._vacancies > 0:
                _thread.start_new_thread(self._serve, ())
                self._vacancies -= 1
        self._queue.put(weakref.ref(pending))
        return pending

    def _serve(self) -> None:
        while True:
            if pending := self._queue.get()():
                pending.run()
            del pending
            if self._vacancies > 0:
                self._idle.append(None)


REQUESTS = ThreadTeam(128)
DOWNLOADS = ThreadTeam(4)  # of whole files, each of which is many requests
