"""upgrade adds page sums, and changes nothing else."""

import errno
import itertools
import json
import os
import shutil

import numpy as np
import pytest
from frozen.pinned_runs import DATA, READERS, ROOT, pinned, samples_of
from support.datasets import files_of, write
from support.faults import failing_at
from support.page_sums import assert_summed, document_of, drop_sums, flip

from shardset.converters import verify
from shardset.format import ShardsetError, Store, Violation, Writer, upgrade, validate
from shardset.format.commit import staging
from shardset.readers import Loader


@pytest.fixture
def path(tmp_path):
    with Writer(tmp_path / "set", shard_size=9000) as writer:
        writer.attach(b"notes", "notes.txt")
        for n in (900, 5, 2000):
            writer.add({"x": np.arange(n) + 0.5})
    return tmp_path / "set"


def test_it_gives_the_dataset_that_a_writer_would_and_then_has_nothing_to_do(path):
    wanted, seen = files_of(path), []
    assert upgrade(drop_sums(path), progress=lambda *pair: seen.append(pair)) == 4
    assert files_of(path) == wanted and seen[-1][0] == seen[-1][1] > 23_000
    status = (path / "manifest.json").stat()
    assert upgrade(path) == 0 and (path / "manifest.json").stat().st_ino == status.st_ino


def test_another_writers_dataset_keeps_every_key_and_file(tmp_path):
    path = shutil.copytree(ROOT.with_name("v1"), tmp_path / "v1")
    document = document_of(path) | {"x-big": 10**30}
    (path / "manifest.json").write_text(json.dumps(document))
    before = files_of(path)
    assert upgrade(path) > 50 and validate(path) == []
    upgraded = document_of(path)
    assert upgraded.pop("page_sums") and upgraded == document
    del before["manifest.json"]
    assert before.items() <= files_of(path).items()


def test_verify_saved_states_and_open_readers_hold(tmp_path):
    data = shutil.copytree(ROOT, tmp_path / "copy") / DATA.name
    run = next(run for run in pinned("states").values() if run["reader"] == "items")
    make, key = READERS["items"]
    opened = make(data)
    assert upgrade(data / "merged") and upgrade(data / "npy-len")
    assert verify(data / "npy-len", workers=1).kind == "npy-len"
    for reader in (opened, make(data)):
        loader = Loader(reader, seed=5, rank=0, world_size=2, **run["options"])
        loader.load_state_dict(run["state"])
        assert list(samples_of(loader, key)) == run["rest"][0]


@pytest.mark.parametrize("folder", ["shards", "index", "attachments"])
def test_a_damaged_file_stops_it(path, folder):
    flip(file := max(drop_sums(path).glob(f"{folder}/*")), -1)
    before = files_of(path)
    with pytest.raises(Violation, match="file-checksum") as caught:
        upgrade(path)
    assert caught.value.path == file and files_of(path) == before


def test_each_of_two_copies_of_a_shard_is_checked(tmp_path):
    write(tmp_path, [{"a": [1], "b": [1]}])
    for file in drop_sums(tmp_path).glob("shards/*"):
        flip(file, -1)
        with pytest.raises(Violation, match=file.name):
            upgrade(tmp_path)
        flip(file, -1)


@pytest.mark.parametrize("damage", [os.unlink, lambda file: flip(file, -1), lambda file: flip(file, 9)])
def test_it_replaces_damaged_sums(path, damage):
    wanted = files_of(path)
    damage(*path.glob("index/sums-*"))
    assert upgrade(path) == 4 and files_of(path) == wanted


def test_a_download_cache_is_left_alone(path):
    (drop_sums(path) / "manifest.json").rename(path / "blob")
    (path / "manifest.json").symlink_to("blob")
    with pytest.raises(ShardsetError, match="shardset merge"):
        upgrade(path)


def test_it_needs_a_dataset_and_the_lock(path):
    with pytest.raises(Violation, match="does not exist"):
        upgrade(path / "no/such")
    assert not (path / "no").exists()
    with Writer(path, overwrite=True), pytest.raises(ShardsetError, match="another job"):
        upgrade(path)


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_crash_at_any_step_leaves_a_whole_dataset_and_a_rerun_finishes(path, monkeypatch, call):
    real, wanted = getattr(os, call), Store(path).rows("x").tolist()
    for step in itertools.count():
        drop_sums(path)
        with monkeypatch.context() as patch:
            patch.setattr(os, call, failing_at(step, real, OSError(errno.EIO, "the power failed")))
            patch.setattr(staging.Stage, "_tidy", lambda self: None)
            try:
                upgrade(path)
                break
            except ShardsetError as error:
                assert "the power failed" in str(error)
        assert Store(path).rows("x").tolist() == wanted and validate(path) == []
        upgrade(path)
        assert_summed(path)
    assert step >= 4
