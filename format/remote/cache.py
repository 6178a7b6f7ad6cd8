"""Whole shards on a local disk, by checksum, for any number of processes, and never above a limit.

All that processes share is the folder. Whoever uses or fills a file holds a lock on it, which ends when the process
does, and only files without one are evicted. So a cache that is too small keeps what it has, where evicting the oldest
would lose each shard just before the next epoch came back to it. A file counts in full before its first byte comes.
"""

import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedWriter, FileIO
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO

from .. import system
from ..errors import StrPath, UsageError, os_errors
from ..spec.manifest import Shard
from ..urls import is_url

_NAME = re.compile(r"[0-9a-f]{64}\.(shard|part)")
_LEDGER = "shardset.lock"  # whose lock guards all names, and which holds at least the bytes in use
_BLOCK, _OVERHEAD = 2**12, 2**13  # of a file on disk, and for the folder and the ledger
_CHECKED = 10**18  # the time that a checked file is given as its last change, and which any write spoils
_STALLED = 300  # seconds after which another's download is not waited for
_log = logging.getLogger("shardset")


class Cache:
    """Without a `size`, it may take nine tenths of the room on its disk."""

    def __init__(self, folder: StrPath, size: Any) -> None:
        if size is not None and (isinstance(size, bool) or not isinstance(size, Real) or not 0 < float(size) < 2**63):
            raise UsageError(f"cache_size is a number of bytes, such as 500e9, not {size!r}.")
        if not isinstance(folder, str | os.PathLike) or is_url(folder):
            raise UsageError("cache= is a folder on a local disk.")
        self.folder, self.size = Path(folder).expanduser().absolute(), None if size is None else float(size)
        self._refused = 2**63  # the size of the smallest shard that has found no room
        self._has_counted = False  # whether the ledger has been checked against the folder
        with os_errors(self.folder, "keep a cache there"), self._ledger():
            pass

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (self.folder, self.size)

    def has(self, entry: Shard) -> bool:
        return self._takes(entry) and self._path(entry).exists()

    def might_hold(self, entry: Shard) -> bool:
        """False once a shard as small has found no room, so that a full cache is not searched for every batch."""
        return self._takes(entry) and entry.size < self._refused and _on_disk(entry.size) <= (self.size or 2**63)

    def open(self, entry: Shard, trusting: bool) -> FileIO | None:
        """A shard's file, which stays for as long as it is open or mapped. If `trusting`, one that is unchanged
        since its last check is not read again."""
        if not self.has(entry):
            return None
        with suppress(OSError), ExitStack() as stack:
            with self._ledger():
                file = stack.enter_context(FileIO(self._path(entry)))
                system.try_flock(file.fileno(), shared=True)
            if _is_sound(file, entry, trusting):
                stack.pop_all()
                return file
            self.discard(entry)
        return None

    def add(self, entry: Shard, download: Callable[[BinaryIO], None], spared: Container[str]) -> FileIO | None:
        """The same for a shard that is not there, unless it has no room beside those whose checksums are `spared`."""
        try:
            while self.might_hold(entry):
                with self._ledger() as ledger:
                    is_there, is_coming = self.has(entry), self._is_coming(entry)
                    part = None if is_there or is_coming else self._reserve(entry, ledger, spared)
                if part is not None:
                    return self._fill(part, entry, download)
                if is_there:
                    return self.open(entry, trusting=True)
                if is_coming and not self._await(entry):
                    break
        except OSError as error:
            if entry.size < self._refused:
                _log.warning("%s: can't write there: %s. Shards are read from the bucket.", self.folder, error.strerror)
            self._refused = 0
        return None

    def discard(self, entry: Shard) -> None:
        with suppress(OSError), self._ledger():
            self._path(entry).unlink()

    def _takes(self, entry: Shard) -> bool:
        """A manifest's checksum must not lead out of the folder."""
        return bool(_NAME.fullmatch(f"{entry.sha256}.shard"))

    def _path(self, entry: Shard, suffix: str = "shard") -> Path:
        return self.folder / f"{entry.sha256}.{suffix}"

    @contextmanager
    def _ledger(self) -> Iterator[FileIO]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileIO(self.folder / _LEDGER, "a+") as ledger:
            try:
                while (is_locked := system.try_flock(ledger.fileno())) is False:
                    time.sleep(1e-3)
                if is_locked is None:
                    raise UsageError("its files can't be locked. Put the cache on a local disk.", self.folder)
                yield ledger
            finally:
                system.unlock(ledger.fileno())

    def _is_coming(self, entry: Shard) -> bool:
        """Whether a living process downloads it. What a killed one has left is deleted."""
        return not _delete_if_unused(self._path(entry, "part"))

    def _await(self, entry: Shard) -> bool:
        """Wait a moment for another's download, and say whether it is worth waiting on."""
        time.sleep(0.02)
        with suppress(FileNotFoundError):
            return time.time() - self._path(entry, "part").stat().st_mtime < _STALLED
        return True

    def _reserve(self, entry: Shard, ledger: FileIO, spared: Container[str]) -> FileIO | None:
        ledger.seek(0)
        noted, needed = ledger.read(), _on_disk(entry.size)
        used = int(noted) if noted.isdigit() and self._has_counted else None
        if used is None or used + needed > self._limit(used):
            used = self._make_room(needed, spared)
        if used + needed > self._limit(used):
            self._refused = min(self._refused, entry.size)
            return None
        ledger.truncate(0)
        ledger.write(b"%d" % (used + needed))
        part = FileIO(self._path(entry, "part"), "x+")
        system.try_flock(part.fileno())
        with self._deleted_on_failure(part):
            part.truncate(entry.size)
        return part

    def _limit(self, used: int) -> float:
        return float(self.size or 0.9 * (used + shutil.disk_usage(self.folder).free))

    def _make_room(self, needed: int, spared: Container[str]) -> int:
        """Gives the bytes in use. It frees somewhat more than it must, so as not to list the folder for each shard."""
        files = {path: path.stat() for path in self.folder.iterdir() if _NAME.fullmatch(path.name)}
        used, self._has_counted = _OVERHEAD + sum(_on_disk(status.st_size) for status in files.values()), True
        limit = self._limit(used)
        goal = limit if used + needed <= limit else max(needed, 0.95 * limit)
        for path in sorted(files, key=lambda path: (path.stem in spared, files[path].st_atime)):
            is_in_the_way = used > limit if path.stem in spared else used + needed > goal
            if (is_in_the_way or path.suffix == ".part") and _delete_if_unused(path):
                used -= _on_disk(files[path].st_size)
        return used

    def _fill(self, part: FileIO, entry: Shard, download: Callable[[BinaryIO], None]) -> FileIO:
        with self._deleted_on_failure(part):
            with BufferedWriter(FileIO(part.fileno(), "w", closefd=False)) as writer:
                download(writer)
            os.fsync(part.fileno())
            _note_use(part)
            with self._ledger():
                os.replace(part.name, self._path(entry))
                system.try_flock(part.fileno(), shared=True)
        part.name = str(self._path(entry))
        part.seek(0)
        return part

    @contextmanager
    def _deleted_on_failure(self, part: FileIO) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with part, suppress(OSError):
                os.unlink(part.name)
            raise


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK + 128  # with its name


def _delete_if_unused(path: Path) -> bool:
    """Whether it is gone."""
    with suppress(FileNotFoundError), FileIO(path) as file:
        if not system.try_flock(file.fileno()):
            return False
        path.unlink()
    return True


def _is_sound(file: FileIO, entry: Shard, trusting: bool) -> bool:
    status = os.fstat(file.fileno())
    if status.st_size != entry.size:
        return False
    if not (trusting and status.st_mtime_ns == _CHECKED):
        sha256 = hashlib.sha256()
        while block := file.read(2**20):
            sha256.update(block)
        if sha256.hexdigest() != entry.sha256:
            return False
        file.seek(0)
    _note_use(file)
    return True


def _note_use(file: FileIO) -> None:
    with suppress(PermissionError):  # it is another user's
        os.utime(file.fileno(), ns=(time.time_ns(), _CHECKED))
