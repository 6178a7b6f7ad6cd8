"""One job at a time, on file systems with and without flock."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.datasets import files_of, write

from shardset.format import ShardsetError, Store, Writer

KILLED = """if True:
    import fcntl, os, socket, sys
    from shardset.format import Writer
    path, host, flock = sys.argv[1:]
    socket.gethostname = lambda: host
    if flock == "False":
        del fcntl.flock
    writer = Writer(path)
    os.kill(os.getpid(), 9)
"""


def refuse_flock(monkeypatch, number=errno.ENOLCK):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.fixture(params=[None, errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS, 524])
def any_file_system(request, monkeypatch):
    if request.param:
        refuse_flock(monkeypatch, request.param)


def kill_a_writer(path, host, flock):
    assert subprocess.run([sys.executable, "-c", KILLED, path, host, str(flock)]).returncode == -signal.SIGKILL


def test_a_second_job_is_kept_out_and_nothing_is_left(tmp_path, any_file_system):
    with Writer(tmp_path) as first:
        first.add({"x": 1})
        with pytest.raises(ShardsetError, match=f"another job is writing there: process {os.getpid()}"):
            Writer(tmp_path)
    assert set(files_of(tmp_path)) == {"manifest.json", *Store(tmp_path).manifest.files()}


@pytest.mark.parametrize("lacking", ["first", "second"])
def test_only_one_of_the_two_nodes_may_have_flock(tmp_path, monkeypatch, lacking):
    if lacking == "first":
        refuse_flock(monkeypatch)
    with Writer(tmp_path):
        monkeypatch.undo() if lacking == "first" else refuse_flock(monkeypatch)
        with pytest.raises(ShardsetError, match="another job"):
            Writer(tmp_path)


def test_of_jobs_that_start_together_one_gets_in(tmp_path, any_file_system):
    together = threading.Barrier(4)

    def start():
        together.wait()
        return Writer(tmp_path)

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(start) for _ in range(4)]
    [winner] = [job.result() for job in jobs if not job.exception()]
    winner.commit()
    assert all("another job" in str(job.exception()) for job in jobs if job.exception())


@pytest.mark.parametrize(("host", "flock"), [(socket.gethostname(), False), ("node7", True)], ids=["here", "flock"])
def test_a_lock_is_taken_over_if_its_job_has_surely_ended(tmp_path, host, flock):
    kill_a_writer(tmp_path, host, flock)
    write(tmp_path, [{"x": 1}])
    assert not (tmp_path / ".shardset-work").exists()


def test_a_lock_from_another_node_is_named_with_how_to_clear_it(tmp_path):
    kill_a_writer(tmp_path, "node7", False)
    [left] = tmp_path.glob("*/lock*")
    with pytest.raises(ShardsetError) as caught:
        Writer(tmp_path)
    assert "on node7" in str(caught.value) and f"delete its lock, {left}," in str(caught.value)
    left.unlink()
    assert len(write(tmp_path, [{"x": 1}])) == 1
