"""Runs calls on an executor: the caller's, a Dask cluster's, or a local pool."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

from ...format import ShardsetError, UsageError
from ...format.system import cache_room, usable_cpus
from ..extras import extra

WORKER_BYTES = 512 << 20
MOST_BY_DEFAULT = 32
FEW_CORES = 4
SHORT_COPY_BYTES = 8 << 30
_THREAD_COUNTS = "OMP_NUM_THREADS", "RAYON_NUM_THREADS"
T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    count: int | None = None
    executor: Executor | None = None
    scheduler: str | None = None
    per_core: int = 1
    threads: bool = False

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.count, self.executor, self.scheduler)) > 1:
            raise UsageError("Give only one of workers, scheduler and executor.")
        if self.count is not None and self.count < 0:
            raise UsageError(f"--workers is a number of processes, or 0 to work in this one, not {self.count}.")

    @property
    def stay_here(self) -> bool:
        """Whether calls are sure to run in this process, so that they need not be pickled."""
        return self.count in (0, 1) or isinstance(self.executor, ThreadPoolExecutor)

    def for_copying(self, size: int) -> "Workers":
        """A short copy would be slowed by starting processes; a long one leaves them waiting for the disk."""
        if self.count is not None:
            return self
        return replace(self, threads=True) if size < SHORT_COPY_BYTES else replace(self, per_core=2)

    def for_waiting(self) -> "Workers":
        """Where each call has a process of its own do most of the work, threads keep a few cores busy."""
        return replace(self, threads=True) if self.count is None and usable_cpus() <= FEW_CORES else self

    def run(self, calls: Sequence[Callable[[], T]], done: Callable[[int, T], None]) -> None:
        """Calls `done` with each call's number and result as it ends. The first error stops the rest."""
        with self._executor(len(calls)) as executor:
            if executor is None:
                for number, call in enumerate(calls):
                    done(number, call())
                return
            numbers = {executor.submit(call): number for number, call in enumerate(calls)}
            try:
                for future in as_completed(numbers):
                    done(numbers.pop(future), future.result())
            except BrokenExecutor:
                raise ShardsetError(
                    "A worker died: it was killed, ran out of memory, or crashed on a damaged file. "
                    "Run the same command again, perhaps with fewer --workers."
                ) from None
            finally:
                # A pool of our own processes is killed instead, and loky would hang on a future that was cancelled.
                for future in numbers if self.threads or self.executor or self.scheduler else ():
                    future.cancel()

    @contextmanager
    def _executor(self, calls: int) -> Iterator[Executor | None]:
        room = cache_room()  # 0 where unknown
        fitting = max(1, room // WORKER_BYTES) if room else usable_cpus()
        default = min(self.per_core * usable_cpus(), fitting, MOST_BY_DEFAULT)
        count = min(calls, default if self.count is None else self.count)
        if self.scheduler is not None:
            with _cluster(self.scheduler) as executor:
                yield executor
        elif self.executor is not None or count < 2:
            yield self.executor
        else:
            with ThreadPoolExecutor(count) if self.threads else _processes(count) as executor:
                yield executor


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    # Unlike multiprocessing, loky never runs the caller's script again, and can send classes from a notebook.
    from loky import ProcessPoolExecutor

    # Otherwise a tokenizer or a model would start a thread for every core, in every worker.
    shares = {name: str(max(1, usable_cpus() // count)) for name in _THREAD_COUNTS if name not in os.environ}
    executor = ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(),), env=shares)
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends this worker if the parent is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    distributed = extra("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"--scheduler: no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker as error:
            raise ShardsetError(f"Dask gave up on a task: {error}") from None
