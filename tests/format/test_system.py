"""No optional system call or constant can end a run."""

import ctypes
import errno
import fcntl
import mmap
import os
import resource
import stat

import numpy as np
import pytest
from support.datasets import write

from shardset.format import ShardsetError, system
from shardset.format.write import shards
from shardset.readers import Loader, Windows

TOKENS = np.arange(2**20) % 50_000


def failing(number):
    def call(*_):
        raise OSError(number, os.strerror(number))

    return call


def write_and_read_from_disk(path):
    store = write(path, [{"x": TOKENS}], shard_size=2**19)
    for name in store.manifest.files() if hasattr(os, "posix_fadvise") else ():
        with open(path / name) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    windows = np.concatenate(list(Loader(Windows(store, 1024, bare=True), 8)))
    assert np.array_equal(np.sort(windows, None), np.sort(TOKENS))


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(shards, "_WRITEBACK_BYTES", 1)
    for name in ("file_calls", "map_budget", "_cpu_quota"):
        monkeypatch.setattr(system, name, getattr(system, name).__wrapped__)


def test_a_python_that_lacks_names(tmp_path, monkeypatch):
    lacking = {mmap: [name for name in dir(mmap) if "MADV" in name], os: ["sched_getaffinity"], fcntl: ["flock"]}
    for module, names in (lacking | {resource: ["RUSAGE_THREAD"]}).items():
        for name in names:
            monkeypatch.delattr(module, name, raising=False)
    write_and_read_from_disk(tmp_path)


def test_a_c_library_that_lacks_calls(tmp_path, monkeypatch):
    class Library(ctypes.CDLL):
        def __getattr__(self, name):
            if name not in ("mmap", "munmap", "open", "close"):
                raise AttributeError(name)
            return getattr(real, name)

    real, library = system._libc(), Library(None)
    monkeypatch.setattr(system, "_libc", lambda: library)
    write_and_read_from_disk(tmp_path)


def test_a_sandbox_that_forbids_calls(tmp_path, monkeypatch):
    for name in ("os.sched_getaffinity", "resource.getrusage", "pathlib.Path.read_text", "os.link"):
        monkeypatch.setattr(name, failing(errno.EPERM), raising=False)
    write_and_read_from_disk(tmp_path)
    assert system.cache_room() == 0 < system.usable_cpus()


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, 524, errno.EIO])
def test_a_folder_that_cannot_be_synced_is_no_error_unless_the_disk_failed(tmp_path, monkeypatch, number):
    sync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (failing(number) if stat.S_ISDIR(os.fstat(fd).st_mode) else sync)(fd))
    if number == errno.EIO:
        with pytest.raises(ShardsetError, match="Input/output error"):
            write(tmp_path, [{"x": 1}])
    else:
        assert write(tmp_path, [{"x": 1}])[0] == {"x": 1}


@pytest.mark.parametrize(
    ("groups", "limit"), [("0::/pod/job", "pod/memory.max"), ("4:memory:/", "memory/memory.limit_in_bytes")]
)
def test_a_containers_memory_limit_counts(monkeypatch, groups, limit):
    files = {"/proc/meminfo": "MemAvailable: 9999999 kB", "/proc/self/cgroup": f"odd line\n{groups}\n"}
    files[f"/sys/fs/cgroup/{limit}"] = "300000000\n"
    monkeypatch.setattr(system, "_text_of", lambda path: files.get(os.path.normpath(path), "max"))
    assert system.cache_room() == 300_000_000
