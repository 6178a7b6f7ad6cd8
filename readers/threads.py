"""Work for other threads that Ctrl-C can't leave stuck.

An interrupt can stop the main thread between any two bytecodes, and `threading` and `concurrent.futures` may then keep
a lock for ever. So the waiting side here makes only single calls into C: raw locks, and `SimpleQueue`.
"""

import _thread
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Work(Generic[T]):
    """A call that is made once, by the first thread to `run` it."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._call, self.done = call, False
        self._error: BaseException | None = None
        self._claim, self._unfinished = _thread.allocate_lock(), _thread.allocate_lock()
        self._unfinished.acquire()

    def run(self, catching: type[BaseException] = BaseException) -> None:
        """The main thread should catch only `Exception`, so that an interrupt stays its own."""
        if self._claim.acquire(blocking=False):
            try:
                self._result = self._call()
            except catching as error:
                self._error = error
            del self._call  # and with it whatever memory it holds
            self.done = True
            self._unfinished.release()

    def start(self) -> None:
        """Run it in a thread of its own."""
        _thread.start_new_thread(self.run, ())

    def result(self) -> T:
        """Wait for it. Only one thread may, and it is given the only reference."""
        if not self.done:
            self._unfinished.acquire()
        if self._error is not None:
            try:
                raise self._error
            finally:
                self._error = None  # or its traceback would keep this alive
        result = self._result
        del self._result
        return result

    @property
    def succeeded(self) -> bool:
        return self.done and self._error is None
