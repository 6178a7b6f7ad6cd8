"""Rows, Windows, Crops and Packs against plain slices of one long array."""

import itertools

import numpy as np
import pytest
import torch
from support.batches import assert_reads, padded, plain
from support.datasets import ALL_DTYPES, assert_same, random_array, write

from shardset.format import ShardsetError, Store, UsageError, Writer
from shardset.readers import Crops, Loader, Packs, Rows, Windows
from shardset.readers.kinds import packing, stream

SEGMENTS = ["position_ids", "segment_ids", "cu_seqlens"]


def sequences(path, rng, longest=9):
    """Two aligned fields, and a subset of the items: all of them, some parts or a list."""
    dtype, row = ALL_DTYPES[rng.integers(len(ALL_DTYPES))], [(), (3,), (2, 2)][rng.integers(3)]
    lengths = rng.integers(0, longest + 1, 12) if rng.random() < 0.8 else np.full(12, longest // 2)
    items = [{"x": random_array(rng, dtype, (n, *row)), "t": random_array(rng, "int64", n), "id": 1} for n in lengths]
    with Writer(path, shard_size=int(rng.choice([24, 100, 2**30]))) as writer:
        for number, item in enumerate(items):
            if number % 4 == 0:
                writer.part(f"p{number // 4}")
            writer.add(item)
    some = rng.permutation(12)[:7].tolist()
    choices = [({}, list(range(12))), ({"parts": ["p2", "p0"]}, [8, 9, 10, 11, 0, 1, 2, 3]), ({"items": some}, some)]
    return Store(path, io=str(rng.choice(["mmap", "pread"]))), items, *choices[rng.integers(3)]


def segment_keys(rows_of_lengths, length):
    positions, ids, ends = [], [], [0]
    for lengths in rows_of_lengths:
        rest = length - sum(lengths)
        positions.append([p for n in [*lengths, rest] for p in range(n)])
        ids.append([number for number, n in enumerate(lengths, 1) for _ in range(n)] + [0] * rest)
        ends += [ends[-1] + total for total in itertools.accumulate([*lengths, *[rest] * int(rest > 0)])]
    return {"position_ids": np.array(positions), "segment_ids": np.array(ids), "cu_seqlens": np.array(ends, np.int32)}


@pytest.mark.parametrize("seed", range(25))
def test_rows(tmp_path, seed):
    rng = np.random.default_rng(seed)
    store, items, subset, numbers = sequences(tmp_path, rng)
    whole = {name: np.concatenate([items[n][name] for n in numbers]) for name in "xt"}
    whole["index"] = np.array([n for n in numbers for _ in items[n]["t"]])
    reader = Rows(store, extras="index", **subset)
    assert len(reader) == len(whole["t"])
    indices = rng.permutation(len(reader)).tolist()
    assert_reads(reader, indices, {name: rows[indices] for name, rows in whole.items()})


@pytest.mark.parametrize("seed", range(120))
def test_windows(tmp_path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(stream, "_PROBES", int(rng.choice([1, 4096])))
    store, items, subset, numbers = sequences(tmp_path, rng)
    length, step, shift = int(rng.choice([1, 4, 7, 50])), int(rng.integers(1, 9)), int(rng.integers(0, 3))
    tail = ["drop", "pad", "overlap"][seed % 3]
    owners = [n for n in numbers for _ in items[n]["t"]]
    inputs = len(owners) - shift
    starts = list(range(0, inputs - length + 1, step))
    covered = starts[-1] + length if starts else 0
    if tail == "overlap" and starts and covered < inputs:
        starts.append(inputs - length)
    if tail == "pad" and covered < inputs and len(starts) * step < inputs:
        starts.append(len(starts) * step)

    options = {
        "step": step,
        "shift": shift,
        "tail": tail,
        "pad": {"x": 1, "t": 1},
        "extras": ["t.mask", "index", *SEGMENTS],
    }
    reader = Windows(store, length, **options, **subset)
    assert len(reader) == len(starts)
    if not starts:
        return
    indices = rng.permutation(len(starts)).tolist()
    cuts = [(starts[index], min(starts[index] + length, inputs)) for index in indices]
    wanted = segment_keys([[len(list(run)) for _, run in itertools.groupby(owners[a:b])] for a, b in cuts], length)
    wanted["index"] = np.array([owners[a] for a, _ in cuts])
    wanted["t.mask"] = padded([np.ones(b - a, bool) for a, b in cuts], [length])
    for name, (suffix, by) in itertools.product("xt", [("", 0), (".next", shift)][: 1 + bool(shift)]):
        whole = np.concatenate([items[n][name] for n in numbers])
        wanted[name + suffix] = padded([whole[a + by : b + by] for a, b in cuts], [length, *whole.shape[1:]], 1)
    assert_reads(reader, indices, wanted)


@pytest.mark.parametrize(("total", "step"), list(itertools.product([2, 5, 6, 12, 13], [1, 3, 5])))
def test_a_padded_tail_scores_each_target_once(tmp_path, total, step):
    store = write(tmp_path, [{"t": np.arange(total)}])
    batch = Windows(store, 5, step=step, shift=1, tail="pad", extras="mask")[:]
    assert batch["t.next"][batch["t.next.mask"]].tolist() == list(range(1, total))


def test_derived_keys_follow_a_renamed_field(tmp_path):
    store = write(tmp_path, [{"t": np.arange(9)}])
    reader = Windows(store, 4, shift=1, extras="mask", rename={"t": "ids"})
    assert set(reader[0]) == {"ids", "ids.next", "ids.mask", "ids.next.mask"}


@pytest.mark.parametrize("reader", [Rows, lambda s: Windows(s, 2), lambda s: Crops(s, 2), lambda s: Packs(s, 9)])
def test_fields_with_the_same_total_but_other_lengths_are_refused(tmp_path, reader):
    store = write(tmp_path, [{"a": [1, 2], "b": [1, 2, 3]}, {"a": [1, 2, 3], "b": [1, 2]}])
    with pytest.raises(ShardsetError, match="item 0 has 2 rows of 'a' but 3 of 'b'"):
        reader(store)


def test_fields_need_only_agree_on_the_selected_items(tmp_path):
    store = write(tmp_path, [{"a": [9, 9, 9]}, {"a": [1, 2], "b": [3, 4]}])
    assert_same(plain(Windows(store, 2, items=[1])[0]), {"a": np.array([1, 2]), "b": np.array([3, 4])})


@pytest.mark.parametrize("pad", [7, {"*": 7, "n": 0}])
def test_one_pad_value_never_fills_a_mask(tmp_path, pad):
    store = write(tmp_path, [{"t": [1], "loss_mask": [1], "keep": [True], "n": [1]}])
    sample = Packs(store, 2, pad=pad)[0]
    assert [sample[key][1].item() for key in ("t", "loss_mask", "keep", "n")] == [7, 0, False, 7 * (pad == 7)]


def test_samples_that_the_caller_has_cut_are_not_padded_again(tmp_path):
    reader = Windows(write(tmp_path, [{"t": np.arange(4)}]), 4)
    assert reader.collate([{"t": reader[0]["t"][:-1]}])["t"].tolist() == [[0, 1, 2]]


def test_text_has_no_windows(tmp_path):
    with pytest.raises(UsageError, match="not a sequence"):
        Windows(write(tmp_path, [{"a": "text"}]), 2, fields="a")


@pytest.mark.parametrize("seed", range(30))
def test_centre_crops(tmp_path, seed):
    rng = np.random.default_rng(seed)
    store, items, subset, numbers = sequences(tmp_path, rng)
    short = ["skip", "pad"][seed % 2]
    reader = Crops(
        store, 4, center=True, axis=0, short=short, pad={"x": 1, "t": 1}, extras=["t.length", "index"], **subset
    )
    kept = [n for n in numbers if short == "pad" or len(items[n]["t"]) >= 4]
    assert (len(reader), reader.skipped) == (len(kept), len(numbers) - len(kept))
    wanted = {"index": np.array(kept), "id": np.ones(len(kept), int)}
    for name in "xt":
        crops = [items[n][name][max(0, len(items[n][name]) - 4) // 2 :][:4] for n in kept]
        wanted |= {name: padded(crops, [4, *crops[0].shape[1:]], 1), "t.length": np.array([len(c) for c in crops])}
    assert_reads(reader, list(range(len(kept))), wanted)


def test_random_crops_are_aligned_uniform_and_hashed_from_seed_epoch_and_item(tmp_path):
    store = write(tmp_path, [{"a": np.arange(6), "b": -np.arange(6.0), "e": [7, 8]}] * 400)

    def places(seed, epoch, batch_size):
        loader = Loader(Crops(store, 3, whole="e"), batch_size, seed=seed, shuffle=False)
        loader.set_epoch(epoch)
        batches = list(loader)
        assert all(torch.equal(b["a"], b["a"][:, :1] + torch.arange(3)) and (b["a"] == -b["b"]).all() for b in batches)
        assert batches[0]["e"][0].tolist() == [7, 8]
        return torch.cat([batch["a"][:, 0] for batch in batches])

    assert all(70 < count < 130 for count in np.bincount(places(0, 0, 64), minlength=4))
    assert torch.equal(places(0, 1, 64), places(0, 1, 7))
    for other in (places(0, 0, 64), places(1, 1, 64), places(1, 0, 64)):
        assert (other == places(0, 1, 64)).float().mean() < 0.35


def test_crops_of_bare_indices_follow_torchs_generator(tmp_path):
    reader = Crops(write(tmp_path, [{"a": np.arange(10_000)}]), 2, bare=True)
    torch.manual_seed(0)
    drawn = [reader[0].tolist() for _ in range(3)]
    torch.manual_seed(0)
    assert reader[0].tolist() == drawn[0] != drawn[1] != drawn[2]


@pytest.mark.parametrize("seed", range(40))
def test_packs(tmp_path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(packing, "_BLOCK", int(rng.choice([5, 1000])))
    lengths, length, shift = rng.integers(0, 12, 20), int(rng.choice([8, 11, 30])), int(rng.integers(1, 3))
    items = [
        {"t": 100 * number + np.arange(n), "x": random_array(rng, "float16", (n, 2))}
        for number, n in enumerate(lengths)
    ]
    store = write(tmp_path, items, shard_size=50)
    reader = Packs(store, length, shift=shift, truncate=True, pad={"t.next": -100}, extras=["t.next.mask", *SEGMENTS])
    batch = reader[:]
    firsts = (batch["position_ids"] == 0) & (batch["segment_ids"] > 0)
    members = [(tokens[first] // 100).tolist() for tokens, first in zip(batch["t"], firsts, strict=True)]
    assert sorted(itertools.chain(*members)) == np.flatnonzero(lengths).tolist()

    def packed(piece, row=(), pad=0):
        return padded([np.concatenate([piece(items[n]) for n in pack]) for pack in members], [length, *row], pad)

    def moved(array, pad):
        return np.concatenate([array[shift:], np.full((shift, *array.shape[1:]), pad, array.dtype)])[: len(array)][
            :length
        ]

    wanted = segment_keys([[min(length, lengths[n]) for n in pack] for pack in members], length)
    wanted |= {"t": packed(lambda i: i["t"][:length]), "t.next": packed(lambda i: moved(i["t"], -100), pad=-100)}
    wanted |= {"x": packed(lambda i: i["x"][:length], [2]), "x.next": packed(lambda i: moved(i["x"], 0), [2])}
    assert_reads(reader, list(range(len(reader))), wanted | {"t.next.mask": wanted["t.next"] != -100})


def test_packs_of_chat_like_lengths_are_full(tmp_path):
    lengths = np.random.default_rng(0).lognormal(5.8, 0.9, 20_000).clip(8, 4096).astype(int)
    with Writer(tmp_path) as writer:
        writer.extend({"t": np.ones(lengths.sum(), np.uint8)}, lengths={"t": lengths})
    reader = Packs(tmp_path, 4096)
    assert reader.fill == reader[:]["t"].sum().item() / (len(reader) * 4096) >= 0.99
    with pytest.raises(ShardsetError, match="truncate=True"):
        Packs(tmp_path, 4095)


def test_each_repeat_of_an_item_gets_a_crop_of_its_own(tmp_path):
    reader = Crops(write(tmp_path, [{"t": np.arange(10**6)}]), 1, items=[0] * 20, bare=True)
    batches = [next(iter(Loader(reader, 20))), reader[[0] * 20], reader.collate(reader.__getitems__([3] * 20))]
    assert all(len(batch.unique()) > 17 for batch in batches)
