"""Readers and loaders on a URL, held to the same folder read in place."""

import itertools
import multiprocessing
import threading

import numpy as np
import pytest
import torch
from support.batches import plain
from support.bucket_server import SECRET, flaky
from support.datasets import assert_same, random_items, write
from support.marks import slow

from shardset.format import Store, UsageError, Violation
from shardset.format.remote.failures import RemoteError
from shardset.readers import Crops, Items, Loader, Mix, Packs, Rows, Windows, presets
from shardset.readers.fetching import ahead, waste

URL = "s3://bucket/data"


@pytest.fixture
def data(server):
    """Shards of tokens differ in width, and spans cross them."""
    rng = np.random.default_rng(0)
    items = [
        {"tokens": rng.integers(0, 200 if n < 50 else 60000, size), "mel": rng.random((3, size), "f4"), "label": n}
        for n, size in enumerate(rng.integers(20, 900, 200))
    ]
    return write(server.root / "bucket/data", items, shard_size=2**17).path


@pytest.fixture
def stream(server):
    """8 MiB in 2,048 windows."""
    values = np.random.default_rng(0).integers(300, 60000, 2**22).astype("u2")
    return write(server.root / "bucket/data", [{"x": values}], shard_size=2**21).path


def batches(loader):
    return [plain(batch) for batch in loader]


READERS = {
    "items": lambda source, **o: Items(source, dtype={"mel": torch.float16}, pad={"mel": 1}, extras="mask", **o),
    "some items": lambda source, **o: Items(source, items=[150, 3, 77, 78, 9], fields="tokens", **o),
    "windows": lambda source, **o: Windows(source, 700, step=500, shift=1, fields="tokens", extras="position_ids", **o),
    "rows": lambda source, **o: Rows(source, fields="tokens", items=range(0, 200, 90), **o),
    "crops": lambda source, **o: Crops(source, 16, fields="mel", **o),
    "packs": lambda source, **o: presets.causal_lm(source, 1024, fields="tokens", **o),
}


@pytest.mark.parametrize("kind", [kind if kind in ("items", "windows") else slow(kind) for kind in READERS])
def test_every_way_to_a_batch_gives_the_local_one(server, data, kind):
    local, remote = READERS[kind](data), READERS[kind](URL, storage_options=server.options())
    for order, threads in [("shuffle", 2), ("lanes", 0), ("sequential", 1)]:
        options = {"order": order, "threads": threads, "lanes": 4 if order == "lanes" else None, "epochs": 2}
        assert_same(batches(Loader(remote, 40, **options)), batches(Loader(local, 40, **options)))

    def by_hand(reader):
        torch.manual_seed(0)  # for the crops
        return batches([reader[3], reader[[4, 0, 2]], reader[[]], *torch.utils.data.DataLoader(reader, 200)])

    assert_same(by_hand(remote), by_hand(local))


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 12))])
def test_random_datasets_give_the_local_batches(server, seed):
    local = write(server.root / "bucket/data", random_items(np.random.default_rng(seed), 30, False), shard_size=128)
    remote = Store(URL, storage_options=server.options())
    assert_same(*(batches(Loader(Items(store), 1, order="lanes", lanes=2)) for store in (remote, local)))


def test_a_mix_of_places_resumes_a_local_run(server, data):
    def loader(source, **options):
        readers = [Packs(source, 1024, fields="tokens", **options), Packs(data, 1024, fields="tokens", seed=1)]
        return Loader(Mix(readers, [2, 1], 60), 7)

    local, remote = loader(data), loader(URL, storage_options=server.options())
    wanted = batches(local)
    local.seek(0, 21)
    remote.load_state_dict(local.state_dict())
    assert remote.state_dict() == local.state_dict() and SECRET not in repr(remote)
    assert_same(batches(remote), wanted[3:])


def test_lanes_resume_in_a_bucket_that_has_grown(server, stream):
    def resumed(source, **options):
        loader = Loader(Windows(source, 2048, **options), 64, order="lanes", lanes=4, epochs=2, allow_changes=True)
        loader.load_state_dict(before.state_dict())
        return batches(loader)

    before = Loader(Windows(stream, 2048), 64, order="lanes", lanes=4, epochs=2)
    before.seek(0, 1500)
    write(stream, [{"x": np.arange(300, 60000, dtype="u2")}], append=True)
    assert_same(resumed(URL, storage_options=server.options()), resumed(stream))


def test_scattered_items_of_a_large_index(server):
    lengths = np.random.default_rng(0).integers(1, 4, 40_000)
    local = Items(
        write(server.root / "bucket/data", [{"x": bytes([n % 251]) * size} for n, size in enumerate(lengths)])
    )
    remote, wanted = Items(URL, storage_options=server.options()), [39_999, 5, 20_000, 6, 2047, 2048]
    assert remote[wanted] == local[wanted] and server.sent < local.store.nbytes / 2


@pytest.mark.parametrize(("order", "cache"), [slow("shuffle", False), ("lanes", False), slow("lanes", True)])
def test_a_faulty_link_changes_no_batch(server, data, tmp_path, order, cache):
    server.fault = flaky(len(order) + cache, 0.2)
    store = Store(URL, storage_options=server.options(timeout=0.11), cache=tmp_path / "cache" if cache else None)
    assert_same(*(batches(Loader(Items(source), 50, order=order)) for source in (store, data)))


@pytest.mark.parametrize("world", [1, 4])
def test_lanes_fetch_each_block_once(server, stream, world, caplog):
    def loader(source, rank, **options):
        return Loader(
            Windows(source, 2048, **options), 8, order="lanes", lanes=8, block_size=64, rank=rank, world_size=world
        )

    for rank in range(world):
        assert_same(batches(loader(URL, rank, storage_options=server.options())), batches(loader(stream, rank)))
    assert server.sent < 1.03 * 2**23 and len(server.requests) < 40 + 8 * world and not caplog.records


def mixed(source, length=2048, **options):
    """Both sources have each window once in 2,048."""
    first, second = (Windows(source, 2048, items=[item], **options) for item in range(2))
    return Mix([first, second], [3, 1], length)


@pytest.fixture
def streams(server):
    values = np.random.default_rng(0).integers(300, 60000, 2**22).astype("u2")
    return write(server.root / "bucket/data", [{"x": part} for part in np.split(values, [3 * 2**20])]).path


@pytest.mark.parametrize(("world", "is_nested"), [(1, True), (4, False)])
def test_a_mix_in_lanes_fetches_each_block_once(server, streams, world, is_nested, caplog):
    def loader(source, rank, **options):
        mix = Mix([mixed(source, **options)], [1], 2048) if is_nested else mixed(source, **options)
        return Loader(mix, 8, order="lanes", lanes=8, block_size=32, rank=rank, world_size=world)

    for rank in range(world):
        assert_same(batches(loader(URL, rank, storage_options=server.options())), batches(loader(streams, rank)))
    assert server.sent < 1.05 * 2**23 and len(server.requests) < 70 + 20 * world and not caplog.records


def test_no_more_is_fetched_than_the_budget_allows(server, stream, monkeypatch):
    monkeypatch.setattr(ahead, "_AHEAD", 2**21)
    loop = iter(Loader(Windows(URL, 2048, storage_options=server.options()), 8, order="sequential", threads=0))
    assert len(list(itertools.islice(loop, 12))) == 12
    assert server.sent < 2**21


def test_blocks_that_are_too_large_to_hold_are_read_in_pieces(server, stream, monkeypatch):
    options = {"order": "lanes", "lanes": 2, "block_size": 2048, "rank": 0, "world_size": 2}
    remote = Windows(URL, 2048, storage_options=server.options())
    monkeypatch.setattr(ahead, "_HELD", 2**20)
    assert_same(plain(Loader(remote, 8, **options).peek(0)), plain(Loader(Windows(stream, 2048), 8, **options).peek(0)))
    assert server.sent < 2**18


@pytest.mark.parametrize(
    ("length", "options", "words"),
    [
        (2048, {"order": "lanes", "lanes": 8, "rank": 0, "world_size": 5}, "multiple of the world size, such as 10"),
        (512, {"rank": 0, "world_size": 32}, 'Pass order="lanes"'),
    ],
)
def test_a_wasteful_order_is_said_once(server, stream, caplog, length, options, words):
    batches(Loader(Windows(URL, length, storage_options=server.options()), 8, epochs=2, **options))
    [message] = caplog.messages
    assert message.startswith(URL) and "to deliver 0.01 GB" in message and words in message


@pytest.mark.parametrize(
    ("read", "options", "words"),
    [
        (lambda: mixed(URL, 16), {"order": "lanes", "lanes": 8}, "Raise its length"),
        (lambda: Windows(URL, 64), {"order": "lanes", "lanes": 1, "block_size": 2**16}, "Lower lanes= or block_size="),
        (lambda: Crops(URL, 8), {"samples": 16}, "No order brings"),
    ],
)
def test_a_remedy_suits_the_cause(streams, caplog, monkeypatch, read, options, words):
    for module, name, value in [(waste, "_EXCESS", 0), (waste, "_SAMPLES", 8), (ahead, "_SMALL_COLUMN", 0)]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(ahead, "_HELD", 2**22)
    batches(itertools.islice(Loader(read(), 8, threads=0, **options), 2))
    [message] = caplog.messages
    assert words in message


def test_millions_of_tiny_requests_are_said_with_their_price(server, stream, caplog, monkeypatch):
    monkeypatch.setattr(waste, "_MANY", 1000)
    batches(Loader(Windows(URL, 2048, storage_options=server.options()), 8, rank=0, world_size=16))
    assert "requests ($0.00 at S3's price)" in caplog.text


@pytest.mark.parametrize("cache", [False, slow(True)])
def test_damage_stops_the_loop_where_it_is_needed(server, stream, tmp_path, cache):
    file = next(stream.glob("shards/x-00003*"))
    file.write_bytes(file.read_bytes()[:-2] + b"\0\0")
    reader = Windows(URL, 2048, storage_options=server.options(), cache=tmp_path / "cache" if cache else None)
    loader = Loader(reader, 64, shuffle=False)
    with pytest.raises(Violation, match=r"^s3://bucket/data/shards/x-00003.*CRC-32.*item 0"):
        batches(loader)
    assert loader.position >= (64 if cache else 1536)


def test_a_lasting_failure_is_an_error_and_the_next_loop_carries_on(server, stream):
    loader = Loader(Windows(URL, 2048, storage_options=server.options(retries=0)), 256, shuffle=False)
    server.fault = lambda request: 503 if "x-00002" in request.path else None
    with pytest.raises(RemoteError, match=r"x-00002.*503"):
        batches(loader)
    server.fault = lambda request: None
    loader.seek(0, loader.position)
    assert_same(batches(loader), batches(Loader(Windows(stream, 2048), 256, shuffle=False))[4:])


def test_leaving_a_loop_does_not_wait_for_a_stalled_request(server, stream):
    is_stalled = threading.Event()
    server.fault = lambda request: is_stalled.set() or "stall" if "x-00001" in request.path else None
    loop = iter(Loader(Windows(URL, 2048, storage_options=server.options()), 512, shuffle=False))
    next(loop)
    assert is_stalled.wait(10)
    loop.close()
    assert not [thread for thread in threading.enumerate() if thread.name == "shardset-loader"]


def fork_results(reader):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(first_value, (reader,)).get(20)


def first_value(reader):
    return int(reader[[5]]["x"][0, 0])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_reads_the_cache_and_is_refused_the_network(server, stream, tmp_path):
    with pytest.raises(RemoteError, match="multiprocessing_context='spawn'"):
        fork_results(Windows(URL, 2048, storage_options=server.options()))
    cached = Windows(URL, 2048, storage_options=server.options(), cache=tmp_path / "cache")
    assert first_value(cached) == first_value(Windows(stream, 2048)) == fork_results(cached)


@pytest.mark.slow
def test_spawned_workers_read_a_bucket(server, data):
    remote = Items(URL, storage_options=server.options())
    loader = torch.utils.data.DataLoader(remote, 50, num_workers=2, multiprocessing_context="spawn")
    assert_same(
        *([batch["tokens"].tolist() for batch in each] for each in (loader, Loader(Items(data), 50, shuffle=False)))
    )


def test_options_in_the_wrong_place_are_refused(data):
    with pytest.raises(UsageError, match="give it to the reader"):
        Loader(Items(data), 2, cache="cache")
    with pytest.raises(UsageError, match="Give cache= to its Store"):
        presets.indexed(Store(data), cache="cache")
