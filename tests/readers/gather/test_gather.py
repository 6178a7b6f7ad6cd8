"""The gather's edges: huge offsets, damage, pread, buffers, threads and advice."""

import gc
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from support.batches import padded, plain
from support.datasets import assert_same, write

from shardset.format import ShardsetError, Store, Writer, system
from shardset.format.dtypes import DTYPES, LADDER, can_store
from shardset.format.spec.header import DATA_START, encode_header
from shardset.format.spec.manifest import FieldEntry, Manifest, Shard, encode_manifest
from shardset.readers import Crops, Items, Loader, Rows, Windows, reader
from shardset.readers.batch import buffers
from shardset.readers.gather import kernel
from shardset.readers.gather.calling import Gather, span_table


def sparse_shard(root, path, code, count, at, values):
    dtype = DTYPES[code]
    (root / path).parent.mkdir(exist_ok=True)
    with open(root / path, "wb") as file:
        file.write(encode_header(dtype, (count,)))
        file.seek(DATA_START + at * dtype.itemsize)
        file.write(np.array(values, dtype).tobytes())
        return Shard(path, code, count, file.truncate(DATA_START + count * dtype.itemsize), "0" * 64)


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_offsets_past_32_bits(tmp_path, io):
    big = 2**32 + 10
    values = (
        sparse_shard(tmp_path, "shards/a.safetensors", "U8", big, big - 3, [1, 2, 3]),
        sparse_shard(tmp_path, "shards/b.safetensors", "I16", 2, 0, [-4, 5]),
    )
    offsets = (sparse_shard(tmp_path, "index/o.safetensors", "I64", 3, 0, [0, big - 2, big + 2]),)
    field = FieldEntry(
        name="x", dtype="I64", shape=(None,), min_length=4, max_length=big - 2, values=values, offsets=offsets
    )
    (tmp_path / "manifest.json").write_bytes(encode_manifest(Manifest("shardset", 1, 2, (field,)), tmp_path))
    store = Store(tmp_path, io=io)
    assert store[1]["x"].tolist() == Items(store)[1]["x"].tolist() == [2, 3, -4, 5]
    assert Windows(store, 5, tail="overlap")[-1]["x"].tolist() == [1, 2, 3, -4, 5]
    assert Crops(store, 2, center=True)[1]["x"].tolist() == [3, -4]
    batch = Rows(store, extras="index")[[big - 3, big + 1, 7]]
    assert (batch["x"].tolist(), batch["index"].tolist()) == ([1, 5, 0], [0, 1, 0])


@pytest.mark.parametrize(
    ("start", "count", "at"),
    [(-1, 1, 0), (4, 2, 0), (5, 1, 0), (2**63 - 1, 1, 0), (2**62, 1, 0), (0, -1, 0), (0, 4, 0), (0, 1, 3), (0, 1, -1)],
)
def test_the_kernel_refuses_a_span_outside_its_column_or_output(tmp_path, start, count, at):
    column = write(tmp_path, [{"x": np.ones((5, 4))}]).fields["x"].values
    column.prepare(np.array([0]), 5, 4)
    memory, spans = np.zeros((5, 4)), span_table(column.address, start, count, np.array([at]))
    job = [spans.ctypes.data, 1, 0, 1, memory[1:].ctypes.data, 0, 3, 4, 8, 0, 0]
    with pytest.raises(ShardsetError, match="outside the data"):
        Gather([column]).run(np.array([job]))
    assert not memory.any()


@pytest.mark.parametrize("seed", range(60))
def test_a_damaged_index_gives_an_error_or_the_datasets_own_values(tmp_path, seed):
    rng = np.random.default_rng(seed)
    items = [{"x": np.full((n, 2), 7), "y": np.full((n % 3, n), 7) if n % 4 else None} for n in range(9)]
    write(tmp_path, items, shard_size=32)
    file = sorted((tmp_path / "index").iterdir())[seed % 4]
    content = bytearray(file.read_bytes())
    content[rng.integers(DATA_START, len(content))] = rng.choice([0, 1, 5, 30, 255])
    file.write_bytes(content)
    makers = [
        lambda: Items(tmp_path, pad=7),
        lambda: Crops(tmp_path, 3, pad=7, whole="y"),
        lambda: Windows(tmp_path, 5, extras="position_ids"),
        lambda: Rows(tmp_path, items=[8, 3, 5]),
    ]
    for make in makers:
        try:
            batch = make()[:]
        except ShardsetError as error:
            assert str(tmp_path) in str(error)
        else:
            assert all((batch[key] == 7).all() for key in "xy" if key in batch)


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, DATA_START + 1)])
@pytest.mark.parametrize(("io", "opened"), [("mmap", False), ("pread", False), ("pread", True)])
def test_a_shard_that_shrinks_or_vanishes_is_an_error(tmp_path, damage, io, opened):
    write(tmp_path, [{"x": np.arange(100)}])
    store, [shard] = Store(tmp_path, io=io), (tmp_path / "shards").iterdir()
    rows = Rows(store)
    if opened:
        assert rows[[99]]["x"] == 99
    damage(shard)
    for read in (lambda: rows[[99]], lambda: store[0]):
        with pytest.raises(ShardsetError, match=shard.name):
            read()


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_without_posix_calls(tmp_path, monkeypatch, io):
    monkeypatch.setattr(system, "POSIX", False)
    monkeypatch.setattr(system, "LINUX", False)
    monkeypatch.setattr(system, "file_calls", system.file_calls.__wrapped__)
    write(tmp_path, [{"x": np.arange(200_000)}], shard_size=2**18)
    batches = list(Loader(Windows(Store(tmp_path, io=io), 50_000, bare=True), 2))
    assert torch.equal(torch.cat(batches).flatten().sort().values, torch.arange(200_000))


@pytest.mark.parametrize(
    ("stored", "wide"), [(stored, wide) for stored in LADDER for wide in LADDER if can_store(stored, wide)], ids=str
)
def test_every_widening_of_short_and_long_spans_into_a_large_output(tmp_path, stored, wide):
    rng, info = np.random.default_rng(0), np.iinfo(stored)
    arrays = [rng.integers(info.min, info.max, n, stored) for n in (0, 1, 7, 8, 9, 31, 33, 1023, 1025, 20_001)]
    write(tmp_path, [{"x": array} for array in arrays], shard_size=9001)
    wanted = padded([array.astype(wide) for array in arrays], [2**18 + 3], 1, left=True)
    for io in ("mmap", "pread"):
        items = Items(Store(tmp_path, io=io), length=2**18 + 3, side="left", pad=1, dtype=wide, bare=True)
        assert np.array_equal(next(iter(Loader(items, 10, shuffle=False))), wanted)


def test_a_batch_of_more_spans_than_the_kernel_queues(tmp_path):
    values = np.random.default_rng(0).random((3000, 259), np.float32)
    order = np.random.default_rng(0).permutation(3000)
    assert np.array_equal(Rows(write(tmp_path, [{"x": values}], shard_size=10**5))[order]["x"], values[order])


def test_a_manifest_that_claims_terabytes_gets_no_memory(tmp_path):
    store = write(tmp_path, [{"x": [1, 2]}], shard_size=1)
    values = tuple(replace(shard, count=2**45) for shard in store.fields["x"].values.shards)
    field = replace(store.fields["x"].entry, shape=(2**46,), min_length=2**46, max_length=2**46, values=values)
    (tmp_path / "manifest.json").write_bytes(encode_manifest(replace(store.manifest, fields=(field,)), tmp_path))
    for source in (Store(tmp_path), Items(tmp_path)):
        with pytest.raises(ShardsetError, match="shard-matches"):
            source[0]


def test_mapped_and_unmapped_shards_mix_and_no_descriptor_is_kept(tmp_path, monkeypatch):
    write(tmp_path, [{"x": np.arange(250)}], shard_size=5)
    rows, descriptors = Rows(tmp_path, bare=True), len(os.listdir("/dev/fd"))
    assert rows[::25].tolist() == list(range(0, 250, 25))
    monkeypatch.setattr(system, "map_budget", lambda: 0)
    assert rows[::-1].tolist() == list(range(250))[::-1]
    assert len(os.listdir("/dev/fd")) == descriptors


def test_a_buffer_is_reused_only_when_nothing_refers_to_it(tmp_path):
    rows = Rows(write(tmp_path, [{"x": np.arange(8.0).repeat(2**14).reshape(8, -1)}]), bare=True)
    kept = [rows[[0]], rows[[1]][0, 5:], rows[[2]].numpy()[:, ::2], torch.from_numpy(rows[[3]].numpy()[0])]
    gc.collect()
    addresses = {rows[[7]].data_ptr() for _ in range(20)}
    assert [float(value.mean()) for value in kept] == [0, 1, 2, 3] and len(addresses) == 1
    kept[0] += 1
    assert rows[[0]].sum() == 0


def test_idle_buffers_are_bounded(monkeypatch):
    monkeypatch.setattr(buffers, "_IDLE_BYTES", 2**20)
    monkeypatch.setattr(buffers, "_idle", {})
    for size in range(2**16, 2**19, 2**15):
        [buffers.pooled((size,), DTYPES["U8"]) for _ in range(9)]
    buffers._take_back()
    assert 0 < buffers._idle_bytes() < 2**21


def test_two_threads_make_the_same_batch(tmp_path, monkeypatch):
    store = write(tmp_path, [{"x": np.arange(n % 7), "s": "s" * n, "n": n} for n in range(30)])
    items = Items(store, pad=-1, side="left", extras="mask")
    alone = [plain(items[:count]) for count in (0, 1, 2, 30)]
    monkeypatch.setattr(reader, "_SHARED_BYTES", 0)
    monkeypatch.setattr(reader, "own_cpus", lambda: 2)
    assert_same([plain(items[:count]) for count in (0, 1, 2, 30)], alone)


def test_advice_follows_the_disk(tmp_path, monkeypatch):
    with Writer(tmp_path) as writer:
        writer.extend({"x": np.zeros((1000, 100))})
    rows, real, advised, disk = Rows(tmp_path), kernel.gather, [], {"read": 0, "each": 0}

    def gather(jobs, calls, advise):
        advised.append(advise)
        disk["read"] += disk["each"]
        return real(jobs, calls, advise)

    def advice(each, indices=range(900, 0, -9)):
        disk["each"] = each
        advised.clear()
        for _ in range(6):
            rows[indices]
        return advised

    monkeypatch.setattr(kernel, "gather", gather)
    monkeypatch.setattr(system, "bytes_from_disk", lambda: disk["read"])
    monkeypatch.setattr(system, "cache_room", lambda: 10**9)
    assert advice(0) == [4096] * 4 + [0] * 2, "cached reads stop paying for advice"
    assert advice(512) == [0] + [4096] * 5, "it returns with the disk"
    assert advice(512, range(100)) == [0] * 6, "a sequential pass keeps its read-ahead"
    assert advice(6000) == [4096] * 2 + [2**15] * 4, "data that fits in RAM comes in blocks"
    assert advice(500_000)[-1] == 4096, "unless it is being evicted"
    monkeypatch.setattr(system, "cache_room", lambda: 0)
    rows = Rows(tmp_path)
    assert advice(10_000) == [4096] * 6, "larger data does not"


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_advice_in_blocks_changes_no_value(tmp_path, io):
    values = np.arange(50_000.0).reshape(-1, 5)
    rows = Rows(Store(write(tmp_path, [{"x": values}], shard_size=30_000).path, io=io), bare=True)
    rows.gather._block, order = 2**15, np.random.default_rng(0).permutation(len(values))
    assert np.array_equal(rows[order], values[order])


@pytest.mark.parametrize("is_cached", [True, False])
def test_headers_are_asked_for_together_once_one_comes_from_disk(tmp_path, monkeypatch, is_cached):
    store, asked = write(tmp_path, [{"x": np.arange(4000.0)}], shard_size=8000), []
    rows, clock = Rows(store, bare=True), itertools.count(0, 0 if is_cached else 512)
    monkeypatch.setattr(system, "bytes_from_disk", lambda: next(clock))
    monkeypatch.setattr(system, "start_reading", lambda path, size: asked.append(path))
    assert rows[[3999, 0, 1500]].tolist() == [3999, 0, 1500]
    files = [str(tmp_path / shard.path) for shard in store.fields["x"].values.shards]
    assert asked == ([] if is_cached else [files[1], files[3]])


def test_compiling_needs_no_writable_folder(tmp_path):
    """A function without a source file has nowhere to be cached, like one in a read-only install."""
    script = "from shardset.readers.jit import compiled; print(compiled(lambda x: x + 1)(1))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"2"
