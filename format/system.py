"""Every call that differs between operating systems. Where one is missing, shardset loses speed, not function."""

import ctypes
import functools
import mmap
import os
import re
import sys
from contextlib import suppress
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_ssize_t, c_uint, c_void_p
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from .dtypes import Array, Ints

LINUX = sys.platform == "linux"
POSIX = os.name == "posix"


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes, libc.mmap.restype = [c_void_p, c_size_t, c_int, c_int, c_int, c_int64], c_ssize_t
    libc.munmap.argtypes = [c_void_p, c_size_t]
    libc.madvise.argtypes = [c_void_p, c_size_t, c_int]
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


def fault_huge_pages(view: Array, huge: bool) -> None:
    """Whether a fault in a map should read and map megabytes at once."""
    if LINUX:
        start = view.ctypes.data & -mmap.PAGESIZE
        _libc().madvise(
            start, view.ctypes.data + view.nbytes - start, mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE
        )


@functools.cache
def map_budget() -> int:
    """How many shards this process may map, leaving room for its libraries and allocators."""
    return (_number_in("/proc/sys/vm/max_map_count") or 16_384) * 3 // 4


@functools.cache
def file_calls() -> Ints:
    """What compiled code needs of the system: the addresses of open, pread, close and madvise, and three constants."""
    calls = [getattr(_libc(), name) for name in ("open", "pread", "close", "madvise")] if POSIX else _portable_calls()
    flags = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0) | getattr(os, "O_BINARY", 0)
    addresses = [ctypes.cast(call, c_void_p).value for call in calls]
    return np.array([*addresses, flags, getattr(mmap, "MADV_WILLNEED", 0), mmap.PAGESIZE], np.int64)


@functools.cache  # which also keeps the callbacks alive
def _portable_calls() -> list[Any]:
    def open_file(path: bytes, flags: int) -> int:
        with suppress(OSError):
            return os.open(path, flags)
        return -1

    def pread(descriptor: int, address: int, size: int, position: int) -> int:
        with suppress(OSError), FileIO(descriptor, closefd=False) as file:
            file.seek(position)
            return file.readinto((ctypes.c_char * size).from_address(address))
        return -1

    return [
        ctypes.CFUNCTYPE(c_int, c_char_p, c_int)(open_file),
        ctypes.CFUNCTYPE(c_ssize_t, c_int, c_void_p, c_size_t, c_int64)(pread),
        ctypes.CFUNCTYPE(None, c_int)(os.close),
        ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int)(lambda *_: None),
    ]


def bytes_from_disk() -> int:
    """How much this thread has caused to be read from storage, as opposed to the page cache; 0 where unknown."""
    if not LINUX:
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock * 512


def cache_room() -> int:
    """Roughly how many bytes of files this process can keep cached; 0 where unknown."""
    if not LINUX:
        return 0
    room = [_number_in("/proc/meminfo", r"MemAvailable:\s*(\d+)") * 1024]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            limit = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents) if controllers in ("", "memory") else ():
                room.append(_number_in(f"/sys/fs/cgroup/{controllers}{folder}/{limit}") or room[0])
    return min(room)


def usable_cpus() -> int:
    """The CPUs that this process may run on, within its container's quota."""
    return min(len(os.sched_getaffinity(0)), _cpu_quota()) if LINUX else os.cpu_count() or 1


@functools.cache
def _cpu_quota() -> int:
    quota = _number_in("/sys/fs/cgroup/cpu.max") or _number_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")
    period = _number_in("/sys/fs/cgroup/cpu.max", r" (\d+)") or _number_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us")
    return -(-quota // period) if quota and period else sys.maxsize


def start_writeback(path: Path) -> None:
    """Let the disk start on a file's dirty pages now, so that the closing fsync has little left to wait for."""
    if LINUX:
        with open(path, "rb") as file:
            _libc().sync_file_range(c_int(file.fileno()), c_int64(0), c_int64(0), c_uint(2))  # SYNC_FILE_RANGE_WRITE


def sync_folder(path: Path) -> None:
    """Make a folder's entries durable. Windows can't open a folder, and journals renames itself."""
    if POSIX:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _number_in(path: str, pattern: str = r"^(\d+)") -> int:
    with suppress(OSError):
        if match := re.search(pattern, Path(path).read_text()):
            return int(match[1])
    return 0
