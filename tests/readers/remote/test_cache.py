"""The cache of whole shards: what it saves, its limit, and what it survives."""

import errno
import itertools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from support.batches import plain
from support.datasets import assert_same, write
from support.marks import slow

from shardset.format import Store, UsageError, Violation
from shardset.readers import Loader, Windows
from shardset.readers.fetching import ahead

SHARD = 2**17


def write_data(server, name="data", seed=0):
    rng = np.random.default_rng(seed)
    return write(
        server.root / "bucket" / name, [{"x": rng.integers(300, 60000, 8000 + n)} for n in range(64)], shard_size=SHARD
    )


@pytest.fixture
def local(server):
    return write_data(server)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def opened(server, cache):
    return lambda name="data", **more: Store(
        f"s3://bucket/{name}", storage_options=server.options(), cache=cache, **more
    )


def epoch(store, **options):
    return [plain(batch) for batch in Loader(Windows(store, 3000), 16, **options)]


def used(cache):
    return sum(file.stat().st_size for file in cache.iterdir())


def cached_copy(cache, local, number=1):
    return cache / f"{local.manifest.fields[0].values[number].sha256}.shard"


@pytest.mark.parametrize(("order", "prompt"), [slow("shuffle", 0), ("lanes", 0), slow("sequential", 2**25)])
def test_the_second_epoch_makes_no_request(server, local, opened, monkeypatch, order, prompt):
    monkeypatch.setattr(ahead, "_PROMPT", prompt)
    store = opened()
    assert_same(epoch(store, order=order), epoch(local, order=order))
    assert server.sent < 1.2 * local.nbytes
    again = opened()
    server.requests.clear()
    for each in (store, again):
        assert_same(epoch(each, order=order, seed=1), epoch(local, order=order, seed=1))
    assert server.requests == []


@pytest.mark.parametrize("size", [slow(1000), slow(SHARD // 2), 3.5 * SHARD])
def test_a_small_cache_keeps_what_fits(server, local, cache, opened, size):
    store = opened(cache_size=size)
    assert_same(epoch(store), epoch(local))
    kept = {file.stem for file in cache.glob("*.shard")}
    assert size - 2 * SHARD < used(cache) <= size
    server.requests.clear()
    assert_same(epoch(store, seed=1), epoch(local, seed=1))
    assert_same(list(store), list(local))
    assert kept == {file.stem for file in cache.glob("*.shard")}
    assert not [request for request in server.requests for sha256 in kept if sha256[:16] in request.path]


def test_only_shards_that_nobody_uses_are_evicted(server, local, cache, opened):
    other, size = write_data(server, "other", 1), 1.3 * local.nbytes
    cache.mkdir()
    (cache / "notes.txt").write_text("not the cache's")
    first = opened(cache_size=size)
    first.rows("x")
    assert_same(opened("other", cache_size=size).rows("x"), other.rows("x"))
    assert cached_copy(cache, local).exists() and used(cache) <= size
    del first
    opened("other", cache_size=size).rows("x")
    assert all(cached_copy(cache, other, number).exists() for number in range(8)) and used(cache) <= size
    assert (cache / "notes.txt").exists()


def spoil(file, keep_time=False):
    status = file.stat()
    with file.open("r+b") as stream:
        stream.seek(9000)
        stream.write(b"\0\0")
    if keep_time:
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("damage", [spoil, lambda file: os.truncate(file, 5000), os.unlink])
def test_a_changed_copy_is_fetched_again(local, cache, opened, damage):
    opened().rows("x")
    damage(cached_copy(cache, local))
    assert_same(epoch(opened()), epoch(local))


def test_a_copy_that_rots_is_never_read(local, cache, opened):
    opened().rows("x")
    spoil(cached_copy(cache, local), keep_time=True)
    with pytest.raises(Violation, match="cached copy of s3://bucket/data/shards/x-00001"):
        epoch(opened())
    assert_same(epoch(opened()), epoch(local))
    spoil(cached_copy(cache, local), keep_time=True)
    assert_same(epoch(opened(check=False)), epoch(local))


def test_a_full_disk_leaves_the_bucket_to_read_from(local, cache, opened, monkeypatch, caplog):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert_same(epoch(opened()), epoch(local))
    assert caplog.text.count("No space left") == 1 and used(cache) < 100


def test_a_checksum_cannot_lead_out_of_the_cache(local, cache, opened):
    manifest, sha256 = local.path / "manifest.json", local.manifest.fields[0].values[0].sha256
    manifest.write_text(manifest.read_text().replace(sha256, f"../{sha256[3:]}"))
    assert_same(opened().rows("x"), local.rows("x"))
    assert not list(cache.parent.glob("*.shard")) + list(cache.parent.glob("*.part"))


@pytest.mark.parametrize("size", ["5GB", 0, True])
def test_a_size_is_a_number_of_bytes(opened, size):
    with pytest.raises(UsageError, match="number of bytes"):
        opened(cache_size=size)


def start_job(server, cache, size):
    script = "import sys; from shardset.format import Store; "
    script += (
        f"store = Store('s3://bucket/data', storage_options={server.options()}, cache=sys.argv[1], cache_size={size}); "
    )
    return subprocess.Popen(
        [sys.executable, "-c", f"{script}print(store.rows('x').sum())", cache], stdout=subprocess.PIPE
    )


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 2])
def test_jobs_share_it_within_its_limit_after_one_was_killed(server, local, cache, share):
    size, is_downloading, seen = share * local.nbytes, threading.Event(), []
    server.fault = lambda request: is_downloading.set() or "stall" if "shards/" in request.path else None
    with start_job(server, cache, size) as killed:
        assert is_downloading.wait(30)
        killed.kill()
    assert list(cache.glob("*.part"))

    def watch(request):
        seen.append(sum(map(size_of, list(cache.iterdir()))))

    server.fault, server.sent = watch, 0
    jobs = [start_job(server, cache, size) for _ in range(3)]
    assert [int(job.communicate()[0]) for job in jobs] == [local.rows("x").sum()] * 3
    assert max(itertools.chain(seen, [used(cache)])) <= size and not list(cache.glob("*.part"))
    assert share < 1 or server.sent < 1.1 * local.nbytes


def size_of(file):
    try:
        return file.stat().st_size
    except FileNotFoundError:
        return 0
