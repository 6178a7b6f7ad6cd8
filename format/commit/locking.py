"""Keeps a second job out of a folder, on any file system.

A job first puts a lock file of its own there, and then looks for others. So of two jobs, at least one sees the other.
`flock`, where it works, only serves to show that a lock's job was killed.
"""

import hashlib
import os
import random
import re
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import system
from ..errors import ShardsetError, os_errors

_NAME = re.compile(r"lock\.(?P<host>.*)\.(?P<pid>[0-9]{1,9})\.(?P<space>[0-9a-f]{16})\.[0-9a-f]{8}")
_FLOCKED = b"flock"  # the content of a lock file, once the system holds it for its job
_TRIES, _LONGEST_PAUSE = 8, 0.03  # jobs that start together all step back, and then one comes first


@contextmanager
def lock(folder: Path) -> Iterator[None]:
    """Hold a folder, which is made if need be, and removed if nothing is left in it."""
    host = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII)[:100]
    for tries_left in reversed(range(_TRIES)):
        own = folder / f"lock.{host}.{os.getpid()}.{_process_space()}.{uuid.uuid4().hex[:8]}"
        with _lock_file(own):
            with os_errors(folder, "write there"):
                rivals = [path for path in folder.glob("lock.*") if path != own and _stands(path)]
            if not rivals:
                yield
                return
        time.sleep(random.SystemRandom().uniform(0, _LONGEST_PAUSE) * bool(tries_left))
    raise _refusal(rivals[0])


@contextmanager
def _lock_file(path: Path) -> Iterator[None]:
    descriptor = None
    try:
        with os_errors(path.parent, "write there"):
            while descriptor is None:
                path.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # a job that left has just removed the folder
                    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            if system.try_flock(descriptor):
                os.write(descriptor, _FLOCKED)
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)
        with suppress(OSError):
            path.unlink()
        with suppress(OSError):
            path.parent.rmdir()


def _stands(path: Path) -> bool:
    """Whether a lock's job may still be running. The lock of one that has surely ended is deleted."""
    if not (owner := _NAME.fullmatch(path.name)):
        return False
    try:
        with open(path, "rb") as file:
            released = file.read() == _FLOCKED and system.try_flock(file.fileno(), shared=True)
    except FileNotFoundError:
        return False
    if released or (owner["space"] == _process_space() and system.has_ended(int(owner["pid"]))):
        path.unlink(missing_ok=True)
        return False
    return True


def _process_space() -> str:
    return hashlib.sha256(system.process_space().encode(errors="replace")).hexdigest()[:16]


def _refusal(path: Path) -> ShardsetError:
    [(host, pid, _)] = _NAME.findall(path.name)
    return ShardsetError(
        f"another job is writing there: process {pid} on {host}. Wait for it to end. "
        f"If it was killed, delete its lock, {path}, and try again.",
        path.parent.parent,
    )
