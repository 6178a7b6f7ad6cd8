"""Moves many files at once within a bound on memory, checks their bytes as they pass, and counts them."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from ..errors import Violation
from ..spec.manifest import Listed
from .destinations import Destination
from .origins import AHEAD, CHUNK, IN_FLIGHT, BucketOrigin, Chunks, FolderOrigin

T = TypeVar("T")

_FILES = 64  # small files wait for answers, and not for the link
_TICK = 0.1  # seconds between two reports of progress
_GRACE = 2  # seconds that jobs get to stop after Ctrl-C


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
        window = _Window(job, files)
        try:
            return self._collect(window, files)
        except BaseException as error:
            self._stopped.set()
            # A job ends its upload as it stops, but may first have to wait minutes for a server.
            window.await_all(None if isinstance(error, Exception) else _GRACE)
            raise

    def _collect(self, window: "_Window[T]", files: Sequence[Listed]) -> list[T]:
        results: list[T] = []
        total, done = sum(file.size for file in files), 0
        while len(results) < len(files):
            self._progress(done + sum(self._passed.copy().values()), total)
            with suppress(Empty):
                file, result = window.next_done()
                self._passed.pop(file.path, None)
                done += file.size
                results.append(result)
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
    """Starts jobs in order, for as long as their number and their bytes in flight allow.

    Each has a daemon thread, since a pool's threads would keep Python from exiting while a server stalls.
    """

    def __init__(self, job: Callable[[Listed], T], files: Sequence[Listed]) -> None:
        self._job, self._waiting = job, list(reversed(files))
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

    def await_all(self, seconds: float | None) -> None:
        wait(self._running, seconds)

    def _start(self, file: Listed) -> None:
        future = Future[T]()
        threading.Thread(target=self._work, args=(file, future), name="shardset-copy", daemon=True).start()
        self._running[future] = file
        self._room -= _in_flight(file)

    def _work(self, file: Listed, future: Future[T]) -> None:
        try:
            future.set_result(self._job(file))
        except BaseException as error:
            future.set_exception(error)
        self._ended.put(future)


def _in_flight(file: Listed) -> int:
    return min(file.size, AHEAD * CHUNK)
