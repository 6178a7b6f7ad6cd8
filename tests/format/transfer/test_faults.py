"""Damage, failing servers, interruptions and rivals."""

import threading
from collections import Counter

import pytest
from support.bucket_server import KEY_ID, SECRET
from support.copies import listed, make, renumber
from support.datasets import assert_same, files_of

from shardset.format import ShardsetError, Store, Violation, validate


def last_file(path):
    return list(Store(path).manifest.files())[-1]


def once_for_each_file(fault, method="GET"):
    counts, lock = Counter(), threading.Lock()

    def choose(request):
        with lock:
            counts[request.method, request.path] += 1
            return (
                fault
                if ("/shards/" in request.path or "source/manifest" in request.path)
                and counts[method, request.path] == 1
                else None
            )

    return choose


@pytest.mark.parametrize("from_bucket", [False, True])
@pytest.mark.parametrize(("damage", "rule"), [("flip", "checksum"), ("grow", "size"), ("cut", "size")])
def test_a_damaged_source_changes_no_dataset(copy, server, source, dest, small_chunks, from_bucket, damage, rule):
    copy(make(server.root / "old", seed=1), dest.name)
    name = Store(source).manifest.fields[0].values[0].path
    good = (source / name).read_bytes()
    (source / name).write_bytes({"flip": good[:-1] + bytes([good[-1] ^ 1]), "grow": good * 2, "cut": good[:-1]}[damage])
    with pytest.raises(Violation, match=f"source/{name}.*file-{rule}"):
        copy(server.url("bucket/source") if from_bucket else source, dest.name, overwrite=True)
    assert listed(dest.folder) == listed(server.root / "old") and not (dest.folder / name).exists()
    assert server.parts == {}  # or they would be paid for


@pytest.mark.parametrize("fault", [503, "cut", "corrupt", "whole"])
def test_passing_faults_of_the_source_are_outlasted(copy, server, source, dest, small_chunks, fault):
    server.fault = (lambda request: fault) if fault == "whole" else once_for_each_file(fault)
    copy(server.url("bucket/source"), dest.name)
    assert files_of(dest.folder) == listed(source)


@pytest.mark.parametrize("fault", [503, "stall"])
def test_failed_uploads_are_tried_again(copy, server, source, fault):
    server.fault = once_for_each_file(fault, "PUT")
    copy(source, server.url("bucket/dest"), storage_options=server.options(timeout=0.5))
    assert files_of(server.root / "bucket/dest") == listed(source)


@pytest.mark.parametrize("is_numbered", [False, True])
def test_a_failed_copy_is_no_dataset_and_the_next_carries_on(copy, server, source, dest, is_numbered):
    name = last_file(renumber(source) if is_numbered else source)
    server.fault = lambda request: 403 if request.path.endswith(f"source/{name}") else None
    with pytest.raises(ShardsetError, match=f"s3://bucket/source/{name}.*denied") as raised:
        copy(server.url("bucket/source"), dest.name)
    assert SECRET not in repr(raised.value) and KEY_ID not in repr(raised.value)
    arrived = files_of(dest.folder).items() & listed(source).items()
    assert not (dest.folder / "manifest.json").exists()
    server.fault = lambda request: None
    assert copy(server.url("bucket/source"), dest.name).skipped == len(arrived)
    assert files_of(dest.folder) == listed(source)


@pytest.mark.parametrize("is_numbered", [False, True])
@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize("moment", ["start", "end"])
def test_of_two_rivals_one_wins_and_is_unharmed(copy, server, source, is_numbered, replaces, moment):
    """The winner runs whole while the loser has looked at the bucket, but not committed."""
    url, folder = server.url("bucket/dest"), server.root / "bucket/dest"
    old, winner = make(server.root / "old", seed=1), make(server.root / "winner", seed=2)
    for path in (old, winner, source) * is_numbered:
        renumber(path)
    reader = replaces and copy(old, url) and Store(folder)
    waiting = [winner]

    def overtake(done, total):
        if waiting and done == {"start": 0, "end": total}[moment]:
            copy(waiting.pop(), url, overwrite=True)

    with pytest.raises(ShardsetError, match="another job committed"):
        copy(source, url, overwrite=True, progress=overtake)
    assert validate(folder) == []
    assert_same(list(Store(folder)), list(Store(winner)))
    if replaces:
        assert_same(list(reader), list(Store(old)))


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_other_clouds_skip_what_is_there_too(copy, server, source, scheme):
    url, options = server.url("bucket/dest", scheme), {"storage_options": server.options(scheme)}
    first = copy(source, url, **options)
    assert copy(make(source, append=True), url, **options).skipped == first.sent
    assert listed(server.root / "bucket/dest") == listed(source)


def test_a_rival_with_the_same_dataset_is_no_conflict(copy, server, source):
    url = server.url("bucket/dest")
    copy(source, url, progress=lambda done, total: done == total and copy(source, url))
    assert files_of(server.root / "bucket/dest") == listed(source)


@pytest.mark.parametrize("from_bucket", [False, True])
def test_ctrl_c_does_not_wait_for_a_server_that_stalls(copy, server, source, tmp_path, monkeypatch, from_bucket):
    monkeypatch.setattr("shardset.format.transfer.traffic._GRACE", 0)
    stalled, released, answered = threading.Event(), threading.Event(), threading.Event()

    def stall(request):
        if "/shards/" in request.path:
            stalled.set()
            released.wait(10)
            answered.set()

    def interrupt(*_):
        if stalled.is_set():
            raise KeyboardInterrupt

    server.fault = stall
    places = ("s3://bucket/source", tmp_path / "back") if from_bucket else (source, "s3://bucket/dest")
    with pytest.raises(KeyboardInterrupt):
        copy(*places, progress=interrupt)
    assert not answered.is_set()
    released.set()
    for thread in [thread for thread in threading.enumerate() if thread.name == "shardset-copy"]:
        thread.join()
    assert not list(tmp_path.glob("back/manifest.json")) + list(tmp_path.glob("bucket/dest/manifest.json"))


def test_without_versions_nothing_is_replaced(copy, server, source):
    copy(source, server.url("bucket/dest"))
    server.tags = False
    with pytest.raises(ShardsetError, match="no ETag"):
        copy(make(source, append=True), server.url("bucket/dest"))


def test_a_rival_is_noticed_on_a_server_that_ignores_conditions(copy, server, source):
    url, rivals = server.url("bucket/dest"), [make(server.root / "rival", seed=1)]
    server.fault = lambda request: request.headers.pop("if-none-match", None) and None
    with pytest.raises(ShardsetError, match="another job committed"):
        copy(source, url, progress=lambda *_: rivals and copy(rivals.pop(), url))
    assert listed(server.root / "bucket/dest") == listed(server.root / "rival")


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
@pytest.mark.parametrize("replaces", [False, True])
def test_a_rival_that_commits_at_the_last_instant_wins(copy, server, source, scheme, replaces):
    url, options = server.url("bucket/dest", scheme), {"storage_options": server.options(scheme), "overwrite": True}
    rivals = [make(server.root / "rival", seed=1)]
    if replaces:
        copy(make(server.root / "old", seed=2), url, **options)

    def overtake(request):
        if request[:2] == ("PUT", "bucket/dest/manifest.json") and rivals:
            copy(rivals.pop(), url, **options)

    server.fault = overtake
    with pytest.raises(ShardsetError, match="another job committed"):
        copy(source, url, **options)
    assert listed(server.root / "bucket/dest") == listed(server.root / "rival")
