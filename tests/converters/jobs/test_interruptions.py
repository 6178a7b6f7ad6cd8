import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import legacy_files
from support.conversions import assert_items, converted, refused, snapshot

from shardset.converters import Source, convert
from shardset.format import ShardsetError, Store

TESTS = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))}


def write_two_splits(old):
    for split in ("train", "valid"):
        legacy_files.npy_len(old, [np.ones((n, 8), np.float32) for n in (3, 9)], split=split)
    return {"task_size": 300}


def write_stream(old):
    legacy_files.pkl_segment(old, torch.arange(300) % 7)
    return {"task_size": 1400, "split_after": 3, "overwrite": True}


@pytest.mark.parametrize("stride", [13, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGINT", "full"])
@pytest.mark.parametrize("write", [write_two_splits, write_stream])
def test_after_a_fault_at_any_step_the_rerun_gives_the_same_bytes(old, write, fault, stride):
    script = [sys.executable, TESTS / "converters/jobs/interrupt_everywhere.py"]
    arguments = [old.parent, fault, str(stride), json.dumps(write(old))]
    result = subprocess.run(script + arguments, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 50 // stride


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "stride"), [("SIGKILL", 1), ("SIGINT", 7), ("full", 7)])
@pytest.mark.parametrize("job", ["map", "add", "replace", "export"])
def test_after_a_fault_at_any_step_of_a_job_on_a_dataset(tmp_path, job, fault, stride):
    script = [sys.executable, TESTS / "converters/jobs/interrupt_operations.py", tmp_path / "root", job, fault]
    result = subprocess.run([*script, str(stride)], env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 30 // stride


def test_a_write_that_fails_halfway(old, new):
    legacy_files.npy_len(old, [np.ones((100_000, 8), np.float32)])
    limit = (
        "import resource, shardset.cli; resource.setrlimit(resource.RLIMIT_FSIZE, (10**6,) * 2); shardset.cli.main()"
    )
    result = subprocess.run([sys.executable, "-c", limit, "convert", old, "-o", new], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "File too large" in result.stderr
    assert not new.exists()


class Numbers(Source):
    """Files of one number. Logs each read, and calls `during` in the middle of it."""

    suffixes = (".txt",)
    reads = ()

    def during(self, path):
        pass

    def read(self, piece):
        type(self).reads += (piece.path.name,)
        number = int(piece.path.read_text())
        self.during(piece.path)
        yield {"number": number}


def write_numbers(folder, *numbers):
    for name, number in enumerate(numbers):
        (folder / f"{name}.txt").write_text(str(number))


def test_a_rerun_does_only_what_is_unfinished_or_changed(old, new):
    options = {"kind": Numbers(), "task_size": 1, "workers": 1}
    write_numbers(old, 0, 1, 2, "x", 4)
    refused(old, new, "3.txt: cannot be read .*ValueError", **options)
    (old / "3.txt").write_text("3")
    times = (old / "1.txt").stat()
    (old / "1.txt").write_text("7")
    os.utime(old / "1.txt", ns=(times.st_atime_ns, times.st_mtime_ns))
    Numbers.reads, progress = (), []
    convert(old, new, progress=lambda *pair: progress.append(pair), **options)
    assert Numbers.reads == ("1.txt", "3.txt", "4.txt")
    assert progress == [(2, 5), (3, 5), (4, 5), (5, 5)]
    assert_items(Store(new), [{"number": number} for number in (0, 7, 2, 3, 4)])


def test_work_done_with_other_options_is_not_reused(old, new):
    write_numbers(old, 1, "x")
    refused(old, new, "1.txt", kind=Numbers(), task_size=1, workers=1)
    (old / "1.txt").write_text("2")
    store = converted(old, new, kind=Numbers(), task_size=1, workers=1, rename={"number": "n"})
    assert_items(store, [{"n": 1}, {"n": 2}])


def test_a_source_that_changes_meanwhile_commits_nothing(old, new, monkeypatch):
    write_numbers(old, 1)
    monkeypatch.setattr(Numbers, "during", lambda self, path: path.write_text("22"))
    refused(old, new, "0.txt: it changed during the conversion", kind=Numbers())


def test_a_second_job_is_refused_and_the_first_goes_on(old, new, monkeypatch):
    def second_job(self, path):
        with pytest.raises(ShardsetError, match="another job is writing there"):
            convert(old, new, kind=Numbers(), overwrite=True)

    write_numbers(old, 1, 2)
    monkeypatch.setattr(Numbers, "during", second_job)
    assert_items(
        Store(convert(old, new, kind=Numbers(), task_size=1, workers=1).datasets[0].path),
        [{"number": 1}, {"number": 2}],
    )


SCRIPT = """
import os, pathlib, sys, time
from shardset.converters import Source, convert

class Slow(Source):
    suffixes = (".txt",)

    def read(self, piece):
        yield {"number": int(piece.path.read_text())}
        while piece.path.name in ("1.txt", "2.txt") and os.path.exists("hold"):
            pathlib.Path(f"{os.getpid()}.pid").touch()
            time.sleep(0.02)

try:
    convert("old", sys.argv[1], kind=Slow(), task_size=1, workers=2)
except KeyboardInterrupt:
    sys.exit(130)
"""


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("The condition never held.")


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return not state or state.startswith("Z")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["parent", "worker", "terminal"])
def test_real_signals_to_an_unguarded_script_with_workers(old, tmp_path, victim):
    write_numbers(old, *range(5))
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    subprocess.run([*command, "unbroken"], cwd=tmp_path, check=True)
    (tmp_path / "hold").touch()
    with subprocess.Popen([*command, "new"], cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True) as job:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        workers = [int(path.stem) for path in tmp_path.glob("*.pid")]
        if victim == "terminal":
            os.killpg(job.pid, signal.SIGINT)
        else:
            os.kill(job.pid if victim == "parent" else workers[0], signal.SIGKILL)
        errors = job.communicate(timeout=60)[1].decode()
    assert job.returncode == {"parent": -9, "worker": 1, "terminal": 130}[victim]
    assert ("A worker died" in errors) == (victim == "worker")
    wait_until(lambda: all(map(has_ended, workers)))
    assert not (tmp_path / "new/manifest.json").exists()
    (tmp_path / "hold").unlink()
    subprocess.run([*command, "new"], cwd=tmp_path, check=True)
    assert snapshot(tmp_path / "new") == snapshot(tmp_path / "unbroken")
