import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import legacy_files
from support.conversions import refused, snapshot

from shardset.converters import add_fields, convert, export, stats, verify
from shardset.converters.jobs.workers import Workers
from shardset.converters.kinds.npy_len import NpyLen
from shardset.format import Store, UsageError, Writer

OPTIONS = {"task_size": 700, "shard_size": 200}
SCALE = 1


def unbroken(old):
    convert(old, old.with_name("one"), workers=1, **OPTIONS)
    return snapshot(old.with_name("one"))


@pytest.mark.parametrize("workers", [None, *(pytest.param(count, marks=pytest.mark.slow) for count in (2, 4))])
def test_any_number_of_workers_gives_the_same_bytes(old, new, kind, workers):
    options = OPTIONS | {"workers": workers}
    before = snapshot(old)
    assert convert(old, new, **options).kind == kind
    assert snapshot(new) == unbroken(old)
    verify(new, workers=workers)
    assert snapshot(old) == before


def test_the_callers_executor_is_used_and_left_open(old, new):
    legacy_files.npy_len(old, [np.ones((9, 9))] * 5)
    with ThreadPoolExecutor(3) as executor:
        convert(old, new, executor=executor, **OPTIONS)
        assert executor._threads and executor.submit(int).result() == 0
    assert snapshot(new) == unbroken(old)


def test_many_small_files_give_one_shard(old, new):
    for rank in range(100):
        legacy_files.npy_len(old, [np.ones((9, 9))], rank, 100)
    convert(old, new, workers=4)
    assert (len(Store(new).parts), len(list(new.glob("shards/*")))) == (100, 1)


def test_a_script_without_a_main_guard_runs_once_and_never_imports_torch(old, new):
    for number in range(2):
        legacy_files.pkl_segment(old, np.arange(99), number)
    script = new.with_name("script.py")
    script.write_text(
        "import sys\nfrom shardset.converters import convert\n"
        "convert('old', 'new', workers=2, task_size=900)\nprint('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, script], cwd=new.parent, capture_output=True, text=True)
    assert (result.stdout, result.stderr, len(Store(new))) == ("False\n", "", 2)


@pytest.mark.parametrize("options", [{"workers": -1}, {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}])
def test_bad_choices_of_workers(old, new, options):
    refused(old, new, "workers", UsageError, **options)


@pytest.mark.slow
def test_an_error_with_many_calls_waiting_ends_the_process():
    script = (
        "import time; from shardset.converters.jobs.workers import Workers\n"
        "Workers(2).run([lambda: 1 / 0] + [lambda: time.sleep(1)] * 30, print)"
    )
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stderr
    assert "ZeroDivisionError" in errors and "InvalidStateError" not in errors


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    impatient = pytest.importorskip("dask").config.set({"distributed.comm.timeouts.connect": "3s"})
    with impatient, distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.slow
def test_dask_gives_the_same_bytes(old, new, kind, scheduler):
    convert(old, new, scheduler=scheduler, **OPTIONS)
    verify(new, scheduler=scheduler)
    assert snapshot(new) == unbroken(old)


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["scheduler", "workers"])
def test_jobs_on_a_dataset_give_the_same_bytes_elsewhere(tmp_path, scheduler, pool, monkeypatch):
    def run(root, **choice):
        with Writer(root / "data") as writer:
            writer.extend({"x": np.random.default_rng(0).random((435, 2))}, lengths={"x": np.arange(30)})
        add_fields(root / "data", lambda batch: {"y": [x * SCALE for x in batch["x"]]}, task_size=900, **choice)
        convert(root / "data", root / "new", map=lambda batch: {"y": batch["y"][::2]}, task_size=900, **choice)
        export(root / "new", root / "x.parquet", **choice)
        return snapshot(root), stats(root / "new", "y", **choice).std.tolist()

    monkeypatch.setattr("shardset.converters.operations.exporting.GROUP_BYTES", 900)
    monkeypatch.setattr("shardset.converters.operations.statistics.LEAST_TASK_BYTES", 900)
    monkeypatch.setitem(globals(), "SCALE", 3)  # A worker that imported this module would not see that.
    assert run(tmp_path / "a", **{pool: scheduler if pool == "scheduler" else 2}) == run(tmp_path / "b", workers=0)


@pytest.mark.slow
def test_dask_survives_a_worker_killed_in_the_middle_of_a_task(old, new, scheduler):
    killed = new.with_name("killed")

    class Fatal(NpyLen):
        def read(self, piece):
            yield from NpyLen.read(self, piece)
            if piece.start == 2 and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    legacy_files.npy_len(old, [np.full((9, 9), n / 2) for n in range(6)])
    convert(old, new, kind=Fatal(), scheduler=scheduler, **OPTIONS)
    assert killed.exists()
    assert snapshot(new) == unbroken(old)


@pytest.mark.parametrize(("room", "threads"), [(300 << 20, 1), (1100 << 20, 2), (0, 4)])
def test_the_default_workers_fit_a_small_container(monkeypatch, room, threads):
    """Each call waits for as many others as there should be workers, so that all of those are seen."""
    monkeypatch.setattr("shardset.converters.jobs.workers.cache_room", lambda: room)
    monkeypatch.setattr("shardset.converters.jobs.workers.usable_cpus", lambda: 4)
    together, seen = threading.Barrier(threads, timeout=60), set()

    def call():
        together.wait()
        return threading.get_ident()

    Workers(threads=True).run([call] * 16, lambda _, thread: seen.add(thread))
    assert len(seen) == threads and (threading.get_ident() in seen) == (threads == 1)
