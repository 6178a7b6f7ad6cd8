"""Every call that differs between operating systems. Where one is missing, shardset loses speed, not function."""

import ctypes
import errno
import functools
import mmap
import os
import re
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint, c_void_p
from io import FileIO
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
from zlib_ng import zlib_ng

from .dtypes import Array, Ints

if sys.platform == "linux":
    import resource

LINUX = sys.platform == "linux"
POSIX = os.name == "posix"
P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

_MADV_WILLNEED = 3  # Linux's number. Some builds of Python lack its name.
# How file systems say that they don't do something. 524 is a kernel's internal code, which Lustre and NFS let out.
_UNSUPPORTED = {
    errno.EINVAL,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.EBADF,
    errno.EPERM,
    errno.EACCES,
    524,
}


def _optional(otherwise: T) -> Callable[[Callable[P, R]], Callable[P, R | T]]:
    """For a call that this Python, C library or kernel may lack or forbid."""

    def decorate(function: Callable[P, R]) -> Callable[P, R | T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R | T:
            try:
                return function(*args, **kwargs)
            except (AttributeError, ImportError, OSError, ValueError):
                return otherwise

        return call

    return decorate


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes, libc.mmap.restype = [c_void_p, c_size_t, c_int, c_int, c_int, c_int64], c_ssize_t
    libc.munmap.argtypes = [c_void_p, c_size_t]
    return libc


class _Map:
    """Pages mapped by libc, which unlike the mmap module keeps no descriptor. They last as long as any view."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}
        self._unmap = functools.partial(_libc().munmap, address, size)

    def __del__(self) -> None:
        self._unmap()


def map_file(file: FileIO, size: int) -> Array:
    """A read-only view of a file's bytes, which outlives `file`."""
    if not POSIX:
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return np.asarray(_Map(address, size))


@_optional(None)
def start_reading(path: str, size: int) -> None:
    """Have a file's first bytes brought into the page cache, without waiting."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # it may be a pipe
    try:
        os.posix_fadvise(descriptor, 0, size, os.POSIX_FADV_WILLNEED)
    finally:
        os.close(descriptor)


@functools.cache
def map_budget() -> int:
    """How many shards this process may map, leaving room for its libraries and allocators."""
    return (_number_in("/proc/sys/vm/max_map_count") or 16_384) * 3 // 4


@functools.cache
def file_calls() -> Ints:
    """What compiled code needs: the addresses of the calls that `_portable_calls` names, and three constants."""
    library = {"zng_crc32_z": _loaded(zlib_ng.__file__)}
    calls = [
        getattr(library.get(name, _libc()), name, call) if POSIX else call for name, call in _portable_calls().items()
    ]
    flags = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0) | getattr(os, "O_BINARY", 0)
    addresses = [ctypes.cast(call, c_void_p).value for call in calls]
    return np.array([*addresses, flags, _MADV_WILLNEED, mmap.PAGESIZE], np.int64)


@functools.cache  # which also keeps the callbacks alive
def _portable_calls() -> dict[str, Any]:
    def open_file(path: bytes, flags: int) -> int:
        with suppress(OSError):
            return os.open(path, flags)
        return -1

    def pread(descriptor: int, address: int, size: int, position: int) -> int:
        with suppress(OSError), FileIO(descriptor, closefd=False) as file:
            file.seek(position)
            return file.readinto((ctypes.c_char * size).from_address(address))
        return -1

    def crc32(before: int, address: int, size: int) -> int:
        return zlib_ng.crc32(ctypes.string_at(address, size), before)

    return {
        "open": ctypes.CFUNCTYPE(c_int, c_char_p, c_int)(open_file),
        "pread": ctypes.CFUNCTYPE(c_ssize_t, c_int, c_void_p, c_size_t, c_int64)(pread),
        "close": ctypes.CFUNCTYPE(None, c_int)(os.close),
        "madvise": ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int)(lambda *_: None),
        "posix_fadvise": ctypes.CFUNCTYPE(None, c_int, c_int64, c_int64, c_int)(lambda *_: None),
        "zng_crc32_z": ctypes.CFUNCTYPE(c_uint, c_uint, c_void_p, c_size_t)(crc32),
    }


@_optional(0)
def bytes_from_disk() -> int:
    """How much this thread has caused to be read from storage, as opposed to the page cache; 0 where unknown."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock * 512 if LINUX else 0


def cache_room() -> int:
    """Roughly how many bytes of files this process can keep cached; 0 where unknown."""
    room = [_number_in("/proc/meminfo", r"MemAvailable:\s*(\d+)") * 1024]
    for controllers, group in re.findall(r"^\d+:(|memory):(/.*)", _text_of("/proc/self/cgroup"), re.MULTILINE):
        limit = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            room.append(_number_in(f"/sys/fs/cgroup/{controllers}{folder}/{limit}"))
    return min(filter(None, room), default=0)


def usable_cpus() -> int:
    """The CPUs that this process may run on, within its container's quota."""
    return min(_allowed_cpus() or os.cpu_count() or 1, _cpu_quota())


@_optional(0)
def _allowed_cpus() -> int:
    return len(os.sched_getaffinity(0))


@functools.cache
def _cpu_quota() -> int:
    quota = _number_in("/sys/fs/cgroup/cpu.max") or _number_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")
    period = _number_in("/sys/fs/cgroup/cpu.max", r" (\d+)") or _number_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us")
    return -(-quota // period) if quota and period else sys.maxsize


_loaded = functools.cache(ctypes.CDLL)


@_optional(None)
def limit_thread_pools(library: str) -> None:
    """Keep this thread, and no other, from starting a pool in the OpenMP and MKL that a loaded library uses."""
    calls = _loaded(library)
    calls.omp_set_num_threads(1)
    calls.MKL_Set_Num_Threads_Local(1)


@_optional(None)
def start_writeback(path: Path) -> None:
    """Let the disk start on a file's dirty pages now, so that the closing fsync has little left to wait for."""
    if LINUX:
        with open(path, "rb") as file:
            _libc().sync_file_range(c_int(file.fileno()), c_int64(0), c_int64(0), c_uint(2))  # SYNC_FILE_RANGE_WRITE


def sync_file(path: Path) -> None:
    with open(path, "r+b") as file:
        _sync(file.fileno())


def sync_folder(path: Path) -> None:
    """Make a folder's entries durable. Windows can't open a folder, and journals renames itself."""
    with suppress(PermissionError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _sync(descriptor: int) -> None:
    """A file system may be unable to sync. One that tries and fails has lost data."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    _flush_drive(descriptor)


@_optional(None)
def _flush_drive(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache."""
    import fcntl

    fcntl.fcntl(descriptor, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009  (which only macOS has)


@_optional(None)
def try_flock(descriptor: int, shared: bool = False) -> bool | None:
    """Lock an open file without waiting. False if another holds it, and None where files can't be locked."""
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX))
    except BlockingIOError:
        return False
    return True


@_optional(None)
def unlock(descriptor: int) -> None:
    """Closing the file is not enough where a fork has a copy of the descriptor."""
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_UN)


def process_space() -> str:
    """Equal for two processes only if each can tell the other by its number: on one machine, in one container."""
    return f"{socket.gethostname()} {_text_of('/proc/sys/kernel/random/boot_id')} {_pid_namespace()}"


@_optional("")
def _pid_namespace() -> str:
    return os.readlink("/proc/self/ns/pid")


@_optional(False)
def has_ended(pid: int) -> bool:
    """Whether a process of this `process_space` is known to be gone."""
    try:
        if POSIX:  # on Windows, this would kill it
            os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@_optional("")
def _text_of(path: str) -> str:
    return Path(path).read_text()


def _number_in(path: str, pattern: str = r"^(\d+)") -> int:
    match = re.search(pattern, _text_of(path))
    return int(match[1]) if match else 0
