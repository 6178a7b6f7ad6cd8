"""Interrupts a change in place before each of its changes to the disk in turn, and checks what is left and the rerun.

python interrupt_changes.py FOLDER JOB FAULT STRIDE
"""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
from converters.jobs.interrupt_everywhere import BROKEN, INTERRUPTED, UNTOUCHED, contents, in_child
from support.conversions import snapshot

from shardset.converters import convert
from shardset.format import Store, Writer, clean, edit, join


def by_writer(old, new):
    with Writer(new, append=True) as writer:
        writer.add({"x": np.ones((1, 5)), "z": "new"})


JOBS = {
    "writer": by_writer,
    "convert": lambda old, new: convert(old, new, append=True, workers=0),
    "edit": lambda old, new: edit(new, fields=["x"]),
    "join": lambda old, new: join({"a": new.with_name("first"), "b": new.with_name("first")}, new, overwrite=True),
    "clean": lambda old, new: clean(new),
}


def prepare(old, first):
    old.mkdir()
    (old / "part_0.jsonl").write_text('{"x": [[1.0]], "y": 1, "w": 1}\n{"x": [[2.0], [3.0]], "y": 2, "w": 2}\n')
    convert(old, first, workers=0)
    edit(first, fields=["x", "y"])
    (old / "part_1.jsonl").write_text('{"x": [[4.0, 5.0]]}\n')


def main(folder, job, fault, stride):
    old, first, new = folder / "old", folder / "first", folder / "new"
    prepare(old, first)
    shutil.copytree(first, new)
    before, reader, items = contents(new), pickle.dumps(Store(new)), repr(list(Store(new)))
    JOBS[job](old, new)
    after, expected, interruptions = contents(new), snapshot(new), 0
    for step in range(0, 10_000, stride):
        shutil.rmtree(new)
        shutil.copytree(first, new)
        outcome = in_child(lambda: JOBS[job](old, new), fault, step)
        assert outcome != BROKEN and contents(new) in (before, after), step
        if outcome == UNTOUCHED:
            break
        interruptions += outcome == INTERRUPTED
        assert job == "join" or repr(list(pickle.loads(reader))) == items, step
        is_done = job == "writer" and contents(new) == after  # a Writer can't know that its items are there
        Writer(new, append=True).abort() if is_done else JOBS[job](old, new)
        assert snapshot(new) == expected, (step, snapshot(new).keys() ^ expected.keys())
    return interruptions


if __name__ == "__main__":
    print(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4])))
