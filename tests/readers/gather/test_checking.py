"""No damaged byte reaches a sample or a batch: through Store, reader[i] and the gather, mapped and by pread."""

import gc
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.batches import plain
from support.datasets import assert_same, write
from support.page_sums import document_of, drop_sums, flip

from shardset.format import ShardsetError, Store, UsageError, Violation, Writer, system, upgrade, validate
from shardset.format.conformance import Case
from shardset.format.conformance.building import Blueprint
from shardset.format.conformance.cases import CaseField
from shardset.format.read import marks
from shardset.readers import Crops, Items, Loader, Mix, Rows, Windows

BOTH = pytest.mark.parametrize("io", ["mmap", "pread"])
WAYS = {
    "store": lambda store, item: store[item]["x"],
    "sample": lambda store, item: Items(store, fields="x")[item]["x"].numpy(),
    "batch": lambda store, item: Items(store, fields="x")[[item]]["x"][0].numpy(),
}
EVERY_WAY = pytest.mark.parametrize("read", WAYS.values(), ids=WAYS)
PAGE = 4096


@pytest.fixture
def path(tmp_path):
    """Item i is bytes 1000 i to 1000 (i + 1) of the data, which starts on the second page."""
    with Writer(tmp_path / "set") as writer:
        writer.extend({"x": (np.arange(100 * 500) % 30_000).reshape(100, 500)})
    return tmp_path / "set"


def shard_of(path):
    [shard] = path.glob("shards/*")
    return shard


def right(item):
    return np.arange(500 * item, 500 * item + 500) % 30_000


def outcome(read):
    try:
        return read()
    except ShardsetError as error:
        return error


def everything(path, io):
    """Each way of reading, with a Store of its own, so that none profits from another's checks."""
    yield outcome(lambda: list(Store(path, io=io)))
    yield outcome(lambda: [plain(sample) for sample in Items(Store(path, io=io), pad={"y": 0})])
    yield outcome(lambda: plain(Items(Store(path, io=io), pad={"y": 0})[::-1]))
    yield outcome(lambda: plain(Windows(Store(path, io=io), 2, fields="x", extras="position_ids")[:]))


@BOTH
@pytest.mark.parametrize("step", [389, pytest.param(1, marks=pytest.mark.slow)], ids=["some bits", "every bit"])
def test_after_a_flipped_bit_every_read_is_right_or_names_the_file(tmp_path, io, step):
    """The files have short headers, so that few of the bits are padding."""
    items = [
        {
            "x": {"shape": [n], "elements": ["7", "300", "-2"][:n]},
            **({"y": {"shape": [1, 1], "elements": ["1"]}} if n else {}),
        }
        for n in (3, 0, 2)
    ]
    fields = [CaseField("x", "array", "I16", (None,)), CaseField("y", "array", "U8", (None, None))]
    Blueprint(Case(name="", about="", fields=fields, items=items)).save(tmp_path)
    upgrade(tmp_path)
    wanted, errors = list(everything(tmp_path, io)), 0
    bits = [(file, bit) for file in sorted(tmp_path.glob("*/*")) for bit in range(8 * file.stat().st_size)]
    for file, bit in bits[::step]:
        flip(file, *divmod(bit, 8))
        for found, expected in zip(everything(tmp_path, io), wanted, strict=True):
            if isinstance(found, ShardsetError):
                errors += 1
                assert found.path == file
            else:
                assert_same(found, expected)
        flip(file, *divmod(bit, 8))
    assert errors > 2 * len(bits[::step])


@BOTH
@pytest.mark.parametrize("seed", range(3))
def test_just_the_reads_that_touch_a_damaged_page_fail(tmp_path, io, seed):
    """Spans cross pages, shards and runs of pages, and their integers widen."""
    rng = np.random.default_rng(seed)
    lengths = [*rng.choice([0, 1, 700, 2048, 40_000], 12).tolist(), 40_000]
    items = [{"x": rng.integers(-(2**14), 2**14, length) | 256} for length in lengths]
    shards = write(tmp_path, items, shard_size=100_002).fields["x"].values.shards
    number = rng.integers(len(shards))
    page = rng.integers(1, -(-shards[number].size // PAGE))
    flip(tmp_path / shards[number].path, min(shards[number].size - 1, page * PAGE + rng.integers(PAGE)))
    first = sum(shard.count for shard in shards[:number])
    spoiled = range(first + (page - 1) * 2048, first + min(page * 2048, shards[number].count))
    ends = np.cumsum([0, *lengths])
    for read in WAYS.values():
        store = Store(tmp_path, io=io)
        for item in [*rng.permutation(len(items)).tolist()] * 2:
            found = outcome(lambda: read(store, item))  # noqa: B023
            if max(ends[item], spoiled.start) < min(ends[item + 1], spoiled.stop):
                assert (found.path, found.item, found.field) == (tmp_path / shards[number].path, item, "x")
            else:
                assert_same(found, items[item]["x"])


@BOTH
@EVERY_WAY
def test_the_error_names_the_file_the_items_and_the_way_out(path, io, read):
    flip(shard_of(path), 3 * PAGE + 5)
    store = Store(path, io=io)
    with pytest.raises(Violation) as caught:
        read(store, 10)
    assert str(caught.value).startswith(
        f"{shard_of(path)}: is damaged: bytes 12,288 to 16,384 don't have their CRC-32. "
        "For field 'x', they hold the values of items 8 to 12, and this read needs item 10. Copy the file again."
    )
    assert np.flatnonzero(read(Store(path, io=io, check=False), 8) != right(8)).tolist() == [98]
    flip(shard_of(path), 3 * PAGE + 5)
    assert_same(read(store, 10), right(10))


@BOTH
@EVERY_WAY
def test_a_damaged_index_names_the_items_and_every_field_that_shares_it(tmp_path, io, read):
    with Writer(tmp_path) as writer:
        lengths = np.arange(9000) % 2 + 1
        writer.extend(dict.fromkeys("xy", np.ones(lengths.sum())), lengths=dict.fromkeys("xy", lengths))
    flip(*tmp_path.glob("index/offsets-*"), 2 * PAGE)
    with pytest.raises(Violation, match="fields 'x', 'y', they hold the offsets of items 2,047 to 4,095") as caught:
        read(Store(tmp_path, io=io), 3000)
    assert caught.value.item == 3000


@BOTH
def test_a_half_copied_shard_stops_every_kind_of_reader(path, io):
    size = shard_of(path).stat().st_size
    os.truncate(shard_of(path), size // 2), os.truncate(shard_of(path), size)
    store = Store(path, io=io)
    for reader in (Items(store), Rows(store), Windows(store, 64), Crops(store, 9), Mix([Items(store)], [1], 100)):
        for each in (reader, pickle.loads(pickle.dumps(reader))):
            with pytest.raises(Violation, match=r"values of items [0-9]+ to"):
                list(Loader(each, len(reader) // 3))
    with pytest.raises(Violation, match="sums-match"):
        store.rows("x")


@BOTH
def test_splitting_by_a_field_that_is_not_read_checks_it_too(tmp_path, io):
    write(tmp_path, [{"x": n, "by": "ab" * n} for n in range(9)])
    flip(*tmp_path.glob("shards/by-*"), -1)
    with pytest.raises(Violation, match="field 'by'"):
        Items(Store(tmp_path, io=io), fields="x").split(0.5, by="by")


@BOTH
@EVERY_WAY
@pytest.mark.parametrize("damage", [os.unlink, lambda file: flip(file, 132), lambda file: os.truncate(file, 130)])
def test_damaged_sums_are_blamed_and_can_be_made_anew(path, io, read, damage):
    [sums] = path.glob("index/sums-*")
    damage(sums)
    with pytest.raises(Violation, match="shardset upgrade") as caught:
        read(Store(path, io=io), 0)
    assert caught.value.path == sums
    assert_same(read(Store(path, io=io, check=False), 0), right(0))
    upgrade(path)
    assert_same(read(Store(path, io=io), 0), right(0))


@EVERY_WAY
def test_sums_do_not_stand_for_a_shard_that_another_tool_has_rewritten(path, read):
    flip(shard_of(path), PAGE)
    document = document_of(path)
    document["fields"][0]["values"][0]["sha256"] = "0" * 64
    (path / "manifest.json").write_text(json.dumps(document))
    assert read(Store(path), 0)[0] == 1


@BOTH
@EVERY_WAY
def test_each_copy_of_a_shard_is_checked_by_itself(tmp_path, io, read):
    _, second = write(tmp_path, [{"x": np.ones(600)}] * 2, shard_size=4800).fields["x"].values.shards
    flip(tmp_path / second.path, -1)
    store = Store(tmp_path, io=io)
    read(store, 0)
    with pytest.raises(Violation, match=second.path):
        read(store, 1)


@BOTH
@EVERY_WAY
@pytest.mark.parametrize("first", WAYS.values(), ids=WAYS)
def test_a_page_is_checked_once_and_no_sooner_than_it_is_used(path, io, read, first):
    store = Store(path, io=io)
    for item in [*range(40), *range(60, 100)] * 2:
        first(store, item)
    flip(shard_of(path), PAGE), flip(shard_of(path), PAGE + 50_000)
    assert read(store, 0)[0] == 1
    with pytest.raises(Violation, match="needs item 50"):
        read(store, 50)


@BOTH
@EVERY_WAY
def test_past_the_budget_nothing_is_remembered_and_every_read_checks(tmp_path, monkeypatch, io, read):
    monkeypatch.setattr(marks, "_SMALL", 0)
    monkeypatch.setattr(marks, "_in_use", {})
    monkeypatch.setattr(marks, "_BUDGET", 4)
    shards = write(tmp_path, [{"x": np.zeros(9)}] * 2, shard_size=72).fields["x"].values.shards
    store = Store(tmp_path, io=io)
    for item, shard in enumerate(shards):
        assert not read(store, item).any()
        flip(tmp_path / shard.path, -1)
    assert read(store, 0).any() and isinstance(outcome(lambda: read(store, 1)), Violation)


def test_all_stores_together_keep_to_the_budget_and_give_it_back(path, monkeypatch):
    monkeypatch.setattr(marks, "_SMALL", 1)
    monkeypatch.setattr(marks, "_in_use", {})
    monkeypatch.setattr(marks, "_BUDGET", 100)
    readers = [Items(path) for _ in range(20)]
    assert all(reader[[3]]["x"][0, 0] == 1500 for reader in readers) and 90 < sum(marks._in_use.values()) <= 100
    del readers
    gc.collect()
    assert not marks._in_use


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forks_checks_outlast_it_and_a_pickle_forgets_them(path, monkeypatch):
    monkeypatch.setattr(marks, "_SMALL", 0)
    reader = Rows(path, bare=True)
    if not (child := os.fork()):
        try:
            reader.store[0]
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    flip(shard_of(path), PAGE)
    assert reader[[0]] == 1
    with pytest.raises(Violation):
        pickle.loads(pickle.dumps(reader))[[0]]
    assert pickle.loads(pickle.dumps(Store(path, check=False)))[0]["x"][0] == 1


@BOTH
def test_threads_that_start_together_all_meet_the_damage(path, io):
    flip(shard_of(path), 3 * PAGE)
    store, jobs = Store(path, io=io), [(read, item) for item in range(100) for read in WAYS.values()]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda job: outcome(lambda: job[0](store, job[1])), jobs))
    for (_, item), value in zip(jobs, found, strict=True):
        assert isinstance(value, Violation) if 8 <= item <= 12 else np.array_equal(value, right(item))


@pytest.mark.parametrize("mapped", ["sums", "shard"])
def test_a_shard_and_its_sums_need_not_both_be_mapped(path, monkeypatch, mapped):
    budgets = iter([0, 10**9] if mapped == "sums" else [10**9, 0])
    monkeypatch.setattr(system, "map_budget", lambda: next(budgets))
    flip(shard_of(path), -1)
    reader = Items(path, bare=True)
    assert np.array_equal(reader[:90], [right(item) for item in range(90)])
    with pytest.raises(Violation, match="needs item 99"):
        reader[[99]]


def test_sums_are_never_read_from_outside_the_dataset(path):
    document = document_of(path)
    file = document["page_sums"][0]["file"]
    file["path"] = f"index/../../set/{file['path']}"
    (path / "manifest.json").write_text(json.dumps(document))
    assert outcome(lambda: Store(path)[0]).rule == "path-safe" and [v.rule for v in validate(path)] == ["path-safe"]


def test_a_dataset_without_sums_is_read_unchecked_and_check_is_a_bool(path):
    flip(shard_of(drop_sums(path)), PAGE)
    assert Items(path)[[0]]["x"][0, 0] == 1
    with pytest.raises(UsageError, match="True or False"):
        Store(path, check="no")
