import errno
import itertools
import os

import numpy as np
import pytest
from support.datasets import files_of, write
from support.faults import failing_at

from shardset.format import ShardsetError, Store, Writer
from shardset.format.commit import staging

OLD, NEW = [{"x": np.arange(n)} for n in (1, 2)], [{"x": np.arange(n) + 7} for n in (3, 1, 2)]


def test_an_exception_commits_nothing(tmp_path):
    with pytest.raises(KeyError), Writer(tmp_path / "set") as writer:
        writer.add({"x": np.zeros(10**5)})
        raise KeyError
    assert not (tmp_path / "set").exists()


def test_overwrite_is_asked_for_and_deletes_only_the_old_dataset(tmp_path):
    write(tmp_path / "set", OLD)
    (tmp_path / "set/shards/notes.txt").write_text("mine")
    with pytest.raises(ShardsetError, match="--overwrite"):
        Writer(tmp_path / "set")
    write(tmp_path / "set", NEW, overwrite=True)
    write(tmp_path / "fresh", NEW)
    assert files_of(tmp_path / "set") == files_of(tmp_path / "fresh") | {"shards/notes.txt": b"mine"}


def test_another_programs_manifest_is_never_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "app"}')
    with pytest.raises(ShardsetError, match="not a shardset manifest"):
        Writer(tmp_path, overwrite=True)
    assert files_of(tmp_path) == {"manifest.json": b'{"name": "app"}'}


def test_a_second_writer_is_refused_and_does_no_harm(tmp_path):
    with Writer(tmp_path) as first:
        first.add({"x": np.ones(10**5)})
        with pytest.raises(ShardsetError, match="another job"):
            Writer(tmp_path, overwrite=True)
    assert Store(tmp_path)[0]["x"].sum() == 10**5


def test_a_swallowed_write_error_still_commits_nothing(tmp_path):
    with pytest.raises(ShardsetError, match="nothing is committed"), Writer(tmp_path / "set") as writer:
        writer.add({"x": 1})
        with pytest.raises(ShardsetError, match="absent"):
            writer.attach(tmp_path / "absent")
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("tidies", [True, False], ids=["error", "crash"])
def test_a_failure_at_any_step_leaves_a_whole_dataset_and_the_rerun_is_clean(tmp_path, monkeypatch, call, tidies):
    write(tmp_path / "fresh", NEW)
    real = getattr(os, call)
    for step in itertools.count():
        path = tmp_path / str(step)
        write(path, OLD)
        with monkeypatch.context() as patch:
            patch.setattr(os, call, failing_at(step, real, OSError(errno.ENOSPC, "No space left on device")))
            if not tidies:
                patch.setattr(staging.Stage, "_tidy", lambda self: None)
            try:
                write(path, NEW, overwrite=True)
                break
            except ShardsetError as error:
                assert "No space left" in str(error)
        assert Store(path).rows("x").tolist() in ([0, 0, 1], [7, 8, 9, 7, 7, 8])
        write(path, NEW, overwrite=True)
        assert files_of(path) == files_of(tmp_path / "fresh")
    assert step >= 4
