"""Moves many files at once within a bound on memory, checks their bytes as they pass, and counts them."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from ..errors import Violation
from ..spec.manifest import Listed
from .destinations import Destination
from .origins import AHEAD, CHUNK, IN_FLIGHT, BucketOrigin, Chunks, FolderOrigin

T = TypeVar("T")

_FILES = 64  # small files wait for answers, and not for the link
_TICK = 0.1


class _Mismatch(Violation):
    """What was read is not what the manifest lists."""


class Traffic:
    """`progress` is called in the thread that calls `run`."""

    def __init__(self, origin: FolderOrigin | BucketOrigin, progress: Callable[[int, int], object]) -> None:
        self._origin, self._progress = origin, progress
        self._stopped = threading.Event()
        self._passed: dict[str, int] = {}  # bytes of the files that are on their way

    def run(self, job: Callable[[Listed], T], files: Sequence[Listed]) -> list[T]:
        """The results, in any order. The first failure stops all jobs."""
        results: list[T] = []
        total, done = sum(file.size for file in files), 0
        with ThreadPoolExecutor(_FILES, "shardset-copy") as pool:
            window = _Window(pool, job, files)
            try:
                while len(results) < len(files):
                    self._progress(done + sum(self._passed.copy().values()), total)
                    with suppress(Empty):
                        file, result = window.next_done()
                        self._passed.pop(file.path, None)
                        done += file.size
                        results.append(result)
            finally:
                self._stopped.set()
        self._progress(total, total)
        return results

    def send(self, file: Listed, place: Destination, path: str) -> None:
        def sink(chunks: Chunks) -> None:
            place.put(path, file, self._checked(file, chunks))

        for _ in range(self._origin.attempts - 1):
            with suppress(_Mismatch):
                return self._origin.pour(file, sink)
        return self._origin.pour(file, sink)

    def _checked(self, file: Listed, chunks: Chunks) -> Chunks:
        """Raises instead of ending, so that the destination never finishes a wrong file."""
        digest, size = hashlib.sha256(), 0
        for chunk in chunks:
            if self._stopped.is_set():
                raise CancelledError
            if (size := size + len(chunk)) > file.size:
                break
            digest.update(chunk)
            yield chunk
            self._passed[file.path] = max(size, self._passed.get(file.path, 0))
        if (size, digest.hexdigest()) != (file.size, file.sha256):
            found = "does not have the SHA-256 that the manifest gives, so the copy was not committed. Restore it."
            raise _Mismatch("file-checksum", self._origin.root / file.path, found)


class _Window(Generic[T]):
    """Starts jobs in order, for as long as their number and their bytes in flight allow."""

    def __init__(self, pool: ThreadPoolExecutor, job: Callable[[Listed], T], files: Sequence[Listed]) -> None:
        self._pool, self._job, self._waiting = pool, job, list(reversed(files))
        self._running: dict[Future[T], Listed] = {}
        self._ended: SimpleQueue[Future[T]] = SimpleQueue()
        self._room = IN_FLIGHT

    def next_done(self) -> tuple[Listed, T]:
        """Raises Empty if no job ends soon."""
        while self._waiting and len(self._running) < _FILES and _in_flight(self._waiting[-1]) <= self._room:
            self._start(self._waiting.pop())
        future = self._ended.get(timeout=_TICK)
        file = self._running.pop(future)
        self._room += _in_flight(file)
        return file, future.result()

    def _start(self, file: Listed) -> None:
        self._room -= _in_flight(file)
        future = self._pool.submit(self._job, file)
        self._running[future] = file
        future.add_done_callback(self._ended.put)


def _in_flight(file: Listed) -> int:
    return min(file.size, AHEAD * CHUNK)
