import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from converters.jobs.test_interruptions import ENVIRONMENT
from support.datasets import write

from shardset.format import Store, edit
from shardset.readers import Items, Loader

JOBS = ["writer", "convert", "edit", "join", "clean"]
EVERY_STEP = [pytest.param(job, fault, 1, marks=pytest.mark.slow) for job in JOBS for fault in ("SIGKILL", "full")]


@pytest.mark.parametrize(
    ("job", "fault", "stride"), [("writer", "SIGKILL", 5), ("convert", "SIGKILL", 13), *EVERY_STEP]
)
def test_a_fault_leaves_the_old_dataset_or_the_new_and_a_rerun_finishes(tmp_path, job, fault, stride):
    script = [sys.executable, Path(__file__).with_name("interrupt_changes.py"), tmp_path, job, fault, str(stride)]
    result = subprocess.run(script, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 2


def test_loaders_run_through_commits(tmp_path):
    def change():
        for width in range(1, 12):
            write(tmp_path, [{"x": np.ones((2, width)), f"y{width}": 1}], append=True)
            edit(tmp_path, fields="x")

    write(tmp_path, [{"x": np.ones((n, 1))} for n in (1, 2)])
    with ThreadPoolExecutor(1) as pool:
        job, readers = pool.submit(change), []
        while not readers or not job.done():
            readers.append(Items(Store(tmp_path, io="pread"), fields="x"))
            for reader in (readers[0], readers[-1]):
                ones = 3 + sum(2 * width for width in range(1, len(reader) - 1))
                assert sum(batch["x"].sum() for batch in Loader(reader, 2)) == ones
    assert job.result() is None and len(Store(tmp_path)) == 13
