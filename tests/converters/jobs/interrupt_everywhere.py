"""Interrupts a conversion before each of its changes to the disk in turn, and checks what is left and the rerun.

    python interrupt_everywhere.py FOLDER FAULT STRIDE OPTIONS_AS_JSON

It forks for each attempt, so it runs as a process of its own, away from the test runner's threads.
"""

import errno
import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

from support.conversions import snapshot

from shardset.converters import convert
from shardset.format import ShardsetError, Store, Writer

UNTOUCHED, INTERRUPTED, SURVIVED, BROKEN = range(4)
GROWING = ("open", "os.mkdir", "os.rename", "os.link")


def attempt(run, fault, step):
    steps, struck = itertools.count(), []

    def hook(event, arguments):
        writes = event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not writes or event not in (*GROWING, "os.remove", "os.rmdir"):
            return
        if next(steps) == step or (struck and fault == "full"):
            struck.append(event)
            if fault != "full":
                os.kill(os.getpid(), getattr(signal, fault))
            elif event in GROWING:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits that it is ignored
    sys.addaudithook(hook)
    try:
        run()
    except (ShardsetError, KeyboardInterrupt) as error:
        return INTERRUPTED if fault != "full" or "No space left" in str(error) else BROKEN
    return SURVIVED if struck else UNTOUCHED


def in_child(*arguments):
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        return INTERRUPTED if code == -signal.SIGKILL else code
    try:
        os._exit(attempt(*arguments))
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(BROKEN)


def contents(path):
    """The listed files of the dataset at `path`, if there is one."""
    if not (path / "manifest.json").exists():
        return None
    return {name: (path / name).read_bytes() for name in ("manifest.json", *Store(path).manifest.files())}


def main(folder, fault, stride, options):
    old, new = folder / "old", folder / "new"

    def run():
        return convert(old, new, workers=1, **options)

    def start_again():
        shutil.rmtree(new)
        if options.get("overwrite"):
            with Writer(new) as writer:
                writer.add({"earlier": 1})

    paths = [dataset.path for dataset in run().datasets]
    expected, whole, interruptions = snapshot(new), list(map(contents, paths)), 0
    for step in range(0, 10_000, stride):
        start_again()
        earlier = list(map(contents, paths))
        outcome = in_child(run, fault, step)
        assert outcome != BROKEN, step
        if outcome == UNTOUCHED:
            break
        for path, before, after in zip(paths, earlier, whole, strict=True):
            assert contents(path) in (before, after), step
        interruptions += outcome == INTERRUPTED
        try:
            run()
        except ShardsetError as error:
            # Only a job that had finished may refuse to run again.
            assert "already a dataset" in str(error) and list(map(contents, paths)) == whole, step
        assert snapshot(new) == expected, (step, snapshot(new).keys() ^ expected.keys())
    return interruptions


if __name__ == "__main__":
    print(main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])))
