"""Store, validate and the commands on a URL, held to the same folder read in place."""

import hashlib
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.bucket_server import SCHEMES, SECRET, flaky
from support.datasets import assert_same, random_items, write
from support.marks import slow

from shardset.format import ShardsetError, Store, UsageError, Violation, Writer, merge, validate
from shardset.format.remote.failures import NoRanges

FROZEN = __file__.replace("format/remote/test_store.py", "frozen/v1")


@pytest.fixture
def data(server):
    return server.root / "bucket/data"


@pytest.fixture
def opened(server):
    return lambda scheme="s3", **more: Store(
        server.url("bucket/data", scheme), storage_options=server.options(scheme), **more
    )


def tokens(seed=0, count=60):
    rng = np.random.default_rng(seed)
    return [{"x": rng.integers(300, 60000, 2000 + number)} for number in range(count)]


def violations(found):
    return [(violation.rule, violation.path.name, violation.found) for violation in found]


@pytest.mark.parametrize(
    ("seed", "scheme"), [(0, "s3"), *(slow(seed, scheme) for seed, scheme in enumerate(SCHEMES[1:], 1))]
)
def test_random_datasets_read_as_they_do_in_place(server, data, opened, seed, scheme):
    local = write(data, random_items(np.random.default_rng(seed), 30), shard_size=256)
    store = pickle.loads(pickle.dumps(opened(scheme)))
    assert_same(list(store), list(local))
    assert store.fingerprint == local.fingerprint and SECRET not in repr(store) and "://" in repr(store)
    assert validate(server.url("bucket/data", scheme), storage_options=server.options(scheme)) == []


def test_a_frozen_dataset_with_other_names_and_no_sums_reads_whole(data, opened):
    local, store = Store(shutil.copytree(FROZEN, data)), opened()
    assert_same(list(store), list(local))
    assert {n: p.read_bytes() for n, p in store.attachments.items()} == {
        n: p.read_bytes() for n, p in local.attachments.items()
    }


def test_opening_asks_for_the_manifest_alone(server, data, opened):
    write(data, tokens(), shard_size=8192)
    opened()
    assert {request.path for request in server.requests} == {"bucket/data/manifest.json"}


def test_a_scan_is_read_ahead_in_few_requests(server, data, opened):
    local, store = write(data, tokens(count=1000)), opened()
    assert_same(list(store), list(local))
    assert len(server.requests) < 80 and server.sent < 1.05 * local.nbytes


@pytest.mark.slow
def test_a_faulty_link_changes_nothing(server, data):
    local, server.fault = write(data, tokens(), shard_size=2**16), flaky(1)
    options = server.options(timeout=0.11)
    assert_same(list(Store("s3://bucket/data", storage_options=options)), list(local))
    assert validate("s3://bucket/data", storage_options=options) == []


def flip(file, position):
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "value": lambda file: flip(file, -9),
    "header": lambda file: flip(file, 9),
    "short": lambda file: file.write_bytes(file.read_bytes()[:40]),
    "missing": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["shards/x-00001", slow("index/offsets"), slow("index/sums")])
def test_damage_is_reported_as_it_is_in_place(server, data, opened, name, damage):
    write(data, tokens(), shard_size=2**17)
    DAMAGE[damage](next(data.glob(f"{name}*")))
    assert violations(validate("s3://bucket/data", storage_options=server.options())) == violations(validate(data))
    errors = []
    for store in (Store(data), opened()):
        with pytest.raises(Violation) as caught:
            list(store)
        errors.append((caught.value.rule, caught.value.path.name))
    assert errors[0] == errors[1] and caught.value.file.startswith("s3://bucket/data/")


def write_under_plain_names(data, items):
    """As another writer might: new data gets the names of the old."""
    write(data, items, shard_size=2**17, overwrite=True)
    manifest = json.loads((data / "manifest.json").read_text())
    del manifest["page_sums"]
    for number, shard in enumerate(manifest["fields"][0]["values"]):
        (data / shard["path"]).replace(data / f"shards/{number}")
        shard["path"] = f"shards/{number}"
        assert shard["sha256"] == hashlib.sha256((data / shard["path"]).read_bytes()).hexdigest()
    (data / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("item", [20, 59], ids=["in a shard that was read", "in a new one"])
@pytest.mark.parametrize("writer", [write_under_plain_names, lambda data, items: write(data, items, shard_size=2**17)])
def test_a_replaced_dataset_is_an_error(data, opened, writer, item):
    writer(data, tokens())
    store = opened()
    store[0]
    shutil.rmtree(data)
    writer(data, tokens(seed=1))
    with pytest.raises(ShardsetError, match=r"(replaced|overwritten) after it was opened"):
        store[item]


def test_a_changed_manifest_is_read_again_once_and_not_for_each_shard(server, data, opened):
    write_under_plain_names(data, tokens(count=300))
    store = opened()
    (data / "manifest.json").write_text((data / "manifest.json").read_text() + " ")
    store[0]
    server.requests.clear()
    assert_same(list(store), list(Store(data)))
    assert ("GET", "bucket/data/manifest.json") not in [request[:2] for request in server.requests]


def test_a_server_that_ignores_ranges_needs_a_cache(server, data, opened, tmp_path):
    local, server.fault = write(data, tokens()), lambda request: "whole"
    with pytest.raises(NoRanges, match="cache="):
        opened("http")[0]
    assert_same(list(opened("http", cache=tmp_path / "cache")), list(local))


def test_a_path_cannot_lead_out_of_the_dataset(server, data, opened):
    write(data, tokens(count=2))
    (data / "manifest.json").write_text((data / "manifest.json").read_text().replace('"shards/', '"shards/../../'))
    with pytest.raises(Violation, match="path-safe"):
        opened()[0]


def test_the_commands_take_a_url_and_show_no_secret(server, data, shardset):
    write(data, tokens(count=3))
    url = server.url("bucket/data?sig=hush", "http")
    for command, *more in (["info"], ["show", "1"], ["validate"], ["stats", "x"]):
        code, text = shardset(command, url, *more)
        assert (code, text.replace(url.partition("?")[0], str(data))) == shardset(command, data, *more)
    code, text = shardset("info", url.replace("data", "other"))
    assert code == 1 and "bucket/other: is not a dataset" in text and "hush" not in text


@pytest.mark.parametrize("command", ["export {} x.parquet", "upgrade {}", "merge {} -o new", "convert {} -o new"])
def test_a_command_that_fails_shows_no_secret(server, shardset, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    url = server.url("bucket/none?sig=hush", "http").replace("//", "//me:hush@")
    code, text = shardset(*command.format(url).split())
    assert code and "hush" not in text and "http://" in text


def test_a_url_that_has_been_through_a_path_is_still_one(server, data, shardset, tmp_path):
    local = write(data, tokens(count=3))
    assert_same(list(Store(Path("s3://bucket") / "data")), list(local))
    pytest.importorskip("pyarrow")
    for source, file in (("s3://bucket/data", "remote.parquet"), (data, "local.parquet")):
        assert shardset("export", source, tmp_path / file)[0] == 0
    assert (tmp_path / "remote.parquet").read_bytes() == (tmp_path / "local.parquet").read_bytes()


@pytest.mark.parametrize("options", [{"cache": "c"}, {"cache_size": 5}, {"storage_options": {"region": "x"}}])
def test_a_folder_refuses_the_options_of_a_url(tmp_path, options):
    with pytest.raises(UsageError, match=min(options)):
        Store(tmp_path, **options)


def test_nothing_that_writes_takes_a_url_for_a_folder(data, opened, tmp_path, monkeypatch, shardset):
    monkeypatch.chdir(tmp_path)
    write(data, tokens(count=2))
    for call in (lambda: Writer("s3://bucket/data", append=True), lambda: merge([opened()], "new")):
        with pytest.raises(UsageError, match="shardset copy"):
            call()
    np.save("x.npy", np.ones((2, 3)))
    assert "shardset copy" in shardset("convert", "x.npy", "-o", "s3://bucket/new")[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bucket", "x.npy"]


def test_an_open_store_outlives_an_append(data, opened):
    old, store = list(write(data, tokens(count=5))), opened()
    write(data, tokens(seed=1, count=5), append=True)
    assert_same(list(store), old)
    assert len(opened()) == 10
