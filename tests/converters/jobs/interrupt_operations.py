"""Interrupts a job on a dataset before each of its changes to the disk in turn, and checks what is left and the rerun.

Loaders read the dataset all the while.

python interrupt_operations.py FOLDER JOB FAULT STRIDE
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from interrupt_everywhere import BROKEN, INTERRUPTED, UNTOUCHED, contents, in_child
from support.bystander import loading
from support.conversions import snapshot

from shardset.converters import add_fields, convert, export
from shardset.converters.operations import exporting
from shardset.format import ShardsetError, Store, Writer

OPTIONS = {"task_size": 200, "workers": 0}
JOBS = {
    "map": lambda root: convert(root / "data", root / "new", map=lambda batch: {"y": batch["x"][::2]}, **OPTIONS),
    "add": lambda root: add_fields(root / "data", lambda batch: {"y": [-x for x in batch["x"]]}, **OPTIONS),
    "replace": lambda root: add_fields(root / "data", lambda b: {"x": [x + 1 for x in b["x"]]}, replace="x", **OPTIONS),
    "export": lambda root: export(root / "data", root / "x.parquet", workers=0),
}


def visible(root):
    file = root / "x.parquet"
    return contents(root / "data"), contents(root / "new"), file.exists() and file.read_bytes()


def start_again(root):
    shutil.rmtree(root, ignore_errors=True)
    with Writer(root / "data") as writer:
        writer.extend({"x": np.arange(45)}, lengths={"x": np.arange(10)})


def values(root):
    return [item["x"].tolist() for item in Store(root / "data")]


def finish(root, job, after):
    # A job that has forgotten its work has ended. To replace a field once more would then be a new job.
    if job is JOBS["replace"] and visible(root) == after and not any(root.glob("*/.shardset-convert/claim-*")):
        return False
    try:
        job(root)
    except ShardsetError as error:
        assert "already" in str(error)
    return True


def main(root, job, fault, stride):
    exporting.GROUP_BYTES = 250
    start_again(root)
    before, old_values, interruptions = visible(root), values(root), 0
    job(root)
    after, expected = visible(root), snapshot(root)
    with loading(root / "data", [old_values, values(root)]) as loaders:
        for step in range(0, 10_000, stride):
            start_again(root)
            with loaders():
                outcome = in_child(lambda: job(root), fault, step)
                assert outcome != BROKEN and visible(root) in (before, after), step
                if outcome == UNTOUCHED:
                    return interruptions
                interruptions += outcome == INTERRUPTED
                if finish(root, job, after):
                    assert snapshot(root) == expected, (step, snapshot(root).keys() ^ expected.keys())
    raise AssertionError("The job never ends.")


if __name__ == "__main__":
    print(main(Path(sys.argv[1]), JOBS[sys.argv[2]], sys.argv[3], int(sys.argv[4])))
