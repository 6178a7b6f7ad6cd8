import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.copies import listed, make, renumber
from support.datasets import assert_same, files_of, write

from shardset.format import ShardsetError, Store, Violation, copy, validate
from shardset.format.remote.bucket import Bucket

pytestmark = pytest.mark.slow

KILLED_HALFWAY = """
import os, signal, sys
from shardset.format import copy
copy(*sys.argv[1:], progress=lambda done, total: done > total / 2 and os.kill(os.getpid(), signal.SIGKILL))
"""


@pytest.fixture
def large(tmp_path):
    """Its shard goes up in three parts."""
    return write(tmp_path / "large", [{"x": np.random.default_rng(0).random(2_500_000)}]).path


@pytest.mark.parametrize("is_numbered", [False, True])
def test_up_across_and_down(shardset, large, url, objects, tmp_path, is_numbered):
    source = renumber(large) if is_numbered else large
    for pair in ((source, f"{url}/a"), (f"{url}/a", f"{url}/b"), (f"{url}/b", tmp_path / "back")):
        assert shardset("copy", *pair)[0] == 0
        assert "copied 0 files" in shardset("copy", *pair)[1]
    assert objects(f"{url}/a") == objects(f"{url}/b") == files_of(tmp_path / "back") == listed(source)


def test_a_damaged_shard_is_never_finished(large, url, options, objects):
    [shard] = (large / "shards").iterdir()
    shard.write_bytes(shard.read_bytes()[:-8] + bytes(8))
    with pytest.raises(Violation, match="file-checksum"):
        copy(large, url, storage_options=options)
    assert objects(url).keys().isdisjoint([f"shards/{shard.name}", "manifest.json"])


def test_only_what_is_new_or_wrong_is_sent(url, options, objects, tmp_path):
    copy(source := make(tmp_path / "source"), url, storage_options=options)
    before, name = listed(source), Store(source).manifest.fields[0].values[0].path
    with Bucket(url, options).calling(name, "write it") as store:
        store.put(name, before[name][::-1])
    make(source, seed=1, append=True)
    assert copy(source, url, storage_options=options).sent == len(listed(source).keys() - before.keys()) + 1
    assert objects(url) == before | listed(source)


def test_killed_copies_carry_on(url, options, objects, tmp_path):
    source, back = make(tmp_path / "source", count=6000), tmp_path / "back"
    for start, end, found in ((source, url, objects), (url, back, files_of)):
        assert subprocess.run([sys.executable, "-c", KILLED_HALFWAY, start, end]).returncode == -signal.SIGKILL
        arrived = found(end).keys() & listed(source).keys()
        assert len(arrived) > 100 and "manifest.json" not in arrived
        assert copy(start, end, storage_options=options).skipped >= len(arrived)
        assert found(end) == listed(source)


@pytest.mark.parametrize("is_numbered", [False, True])
@pytest.mark.parametrize("replaces", [False, True])
def test_two_racing_commits_have_one_winner(url, options, objects, tmp_path, is_numbered, replaces):
    old, *rivals = (make(tmp_path / str(seed), seed, count=20) for seed in range(3))
    for path in (old, *rivals) * is_numbered:
        renumber(path)
    if replaces:
        copy(old, url, storage_options=options)
    before, barrier = objects(url), threading.Barrier(2, timeout=120)

    def wins(source):
        waits = [barrier.wait]

        def meet_before_the_commit(done, total):
            if done == total and waits:
                waits.pop()()

        try:
            return bool(copy(source, url, overwrite=True, storage_options=options, progress=meet_before_the_commit))
        except ShardsetError as error:
            assert "another job committed" in str(error)
            return False

    with ThreadPoolExecutor(2) as pool:
        [winner] = [source for source, won in zip(rivals, pool.map(wins, rivals), strict=True) if won]
    copy(url, tmp_path / "back", storage_options=options)
    assert validate(tmp_path / "back") == []
    assert_same(list(Store(tmp_path / "back")), list(Store(winner)))
    assert {name for name, _ in before.items() - objects(url).items()} <= {"manifest.json"}


def test_a_wrong_key_is_refused_and_not_shown(url, options, tmp_path):
    with pytest.raises(ShardsetError, match="access is denied") as raised:
        copy(make(tmp_path / "source"), url, storage_options=options | {"secret_access_key": "wrong-secret"})
    assert "wrong-secret" not in repr(raised.value)
