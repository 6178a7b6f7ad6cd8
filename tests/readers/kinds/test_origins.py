"""Trimming, splitting, isolation, rates and the ids, in combination, against lists of (item, row) pairs."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from support.batches import assert_reads, assert_resumes_anywhere, plain
from support.datasets import write

from shardset.format import ShardsetError, Store, UsageError
from shardset.readers import Crops, Loader, Mix, Packs, Rows, Windows, presets, runs

IDS = ["item_ids", "row_ids"]


def dataset(path, rng, monkeypatch):
    """A token is 100 * item + row. `y` has offsets of its own, since only it has the last item, which is not read."""
    monkeypatch.setattr(runs, "_FEW", int(rng.choice([0, 256])))
    lengths = rng.integers(0, 14, 10) if rng.random() < 0.8 else np.full(10, 6)
    items = [{"t": 100 * n + np.arange(size), "y": -100.0 * n - np.arange(size)} for n, size in enumerate(lengths)]
    write(path, [*items, {"y": np.ones(3)}], shard_size=int(rng.choice([40, 2**20])))
    chosen = range(10) if rng.random() < 0.5 else rng.integers(0, 10, 8).tolist()
    trim = tuple(rng.choice([0, 0, 1, 3], 2).tolist())
    kept = [[(n, row) for row in range(trim[0], lengths[n] - trim[1])] for n in chosen]
    return Store(path, io=str(rng.choice(["mmap", "pread"]))), {"items": chosen, "trim": trim}, kept


def keys_of(samples, suffix=""):
    """The values of samples of pairs, where None is padding."""
    tokens = np.array([[100 * pair[0] + pair[1] if pair else 0 for pair in sample] for sample in samples])
    return {f"t{suffix}": tokens, f"y{suffix}": np.where(real(samples), -1.0 * tokens, 0)}


def real(samples):
    return np.array([[pair is not None for pair in sample] for sample in samples])


def ids_of(samples):
    pairs = np.array([[pair or (-1, -1) for pair in sample] for sample in samples])
    return {"item_ids": pairs[..., 0], "row_ids": pairs[..., 1]}


def filled(sample, length):
    return [*sample, *[None] * (length - len(sample))]


@pytest.mark.parametrize("seed", range(20))
def test_rows(tmp_path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    store, options, kept = dataset(tmp_path, rng, monkeypatch)
    pairs, reader = list(itertools.chain(*kept)), Rows(store, extras=["index", *IDS * (seed % 2)], **options)
    assert len(reader) == len(pairs)
    if indices := rng.permutation(len(pairs)).tolist():
        samples = [[pairs[index] for index in indices]]
        wanted = keys_of(samples) | (ids_of(samples) if seed % 2 else {}) | {"index": ids_of(samples)["item_ids"]}
        assert_reads(reader, indices, {key: value[0] for key, value in wanted.items()})


@pytest.mark.parametrize("seed", range(80))
def test_windows(tmp_path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    store, options, kept = dataset(tmp_path, rng, monkeypatch)
    length, step, shift, isolate = int(rng.integers(2, 9)), int(rng.integers(1, 9)), 1 + seed % 2, seed % 3 > 0
    extras = ["t.next.mask", "t.next.length", "position_ids", *IDS * int(rng.integers(2))]
    reader = Windows(store, length, step=step, shift=shift, tail="pad", isolate=isolate, extras=extras, **options)
    pairs, turns = list(itertools.chain(*kept)), [turn for turn, rows in enumerate(kept) for _ in rows]
    starts = [index * step for index in range(len(reader))]
    places = [range(start, min(start + length, len(pairs) - shift)) for start in starts]
    assert step > length or {at for some in places for at in some} == set(range(len(pairs) - shift))
    if not starts:
        return
    inputs = [filled([pairs[at] for at in some], length) for some in places]
    targets = [
        filled([None if isolate and turns[at] != turns[at + shift] else pairs[at + shift] for at in some], length)
        for some in places
    ]
    fresh = real(targets)
    fresh[1:, : max(0, length - step)] = False
    segments = [itertools.groupby(filled([turns[at] for at in some], length)) for some in places]
    positions = [[n for _, run in sample for n, _ in enumerate(run)] for sample in segments]
    wanted = keys_of(inputs) | keys_of(targets, ".next") | (ids_of(inputs) if "row_ids" in extras else {})
    wanted |= {"t.next.mask": fresh, "t.next.length": fresh.sum(axis=1), "position_ids": np.array(positions)}
    assert_reads(reader, list(range(len(reader))), wanted)


@pytest.mark.parametrize("seed", range(45))
def test_packs(tmp_path, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    store, options, kept = dataset(tmp_path, rng, monkeypatch)
    length, long = int(rng.integers(2, 9)), [{"long": "split"}, {"truncate": True}, {"truncate": "left"}][seed % 3]
    reader = Packs(store, length, shift=1, extras=["segment_ids", *IDS], **long, **options)
    pieces = [
        [rows[first : first + length] for rows in kept for first in range(0, len(rows), length)],
        [rows[:length] for rows in kept if rows],
        [rows[-length:] for rows in kept if rows],
    ][seed % 3]
    assert reader.dropped == sum(map(len, kept)) - sum(map(len, pieces))
    assert ("dropped" in repr(reader)) == bool(reader.dropped)
    if not pieces:
        return
    batch = plain(reader[:])
    packs = [
        [[divmod(int(token), 100) for token in tokens[ids == n]] for n in range(1, ids.max() + 1)]
        for tokens, ids in zip(batch["t"], batch["segment_ids"], strict=True)
    ]
    assert sorted(itertools.chain(*packs)) == sorted(pieces)
    inputs, there = [filled(list(itertools.chain(*pack)), length) for pack in packs], set(itertools.chain(*kept))
    targets = [[(p[0], p[1] + 1) if p and (p[0], p[1] + 1) in there else None for p in sample] for sample in inputs]
    wanted = keys_of(inputs) | keys_of(targets, ".next") | ids_of(inputs) | {"segment_ids": batch["segment_ids"]}
    assert_reads(reader, list(range(len(reader))), wanted)


def test_truncating_says_what_it_drops(tmp_path, caplog):
    store = write(tmp_path, [{"t": np.arange(7)}, {"t": np.arange(1)}])
    assert Packs(store, 4, truncate=True).dropped == 3 and "dropped 3 rows, 37.5% of all" in caplog.text
    with pytest.raises(UsageError, match="only one"):
        Packs(store, 4, truncate=True, long="split")


@pytest.mark.parametrize("seed", range(40))
def test_crops_across_rates(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rates = {"wav": [4, 2.5][seed % 2], "units": [1, 0.5, Fraction(1, 3), 2 / 3][seed % 4]}
    exact = {"mel": 1} | {name: Fraction(rate).limit_denominator(9) for name, rate in rates.items()}
    sizes = [{name: math.ceil((n + rng.integers(2)) * rate) for name, rate in exact.items()} for n in range(0, 30, 3)]
    items = [{name: 1000 * n + np.arange(size) for name, size in each.items()} for n, each in enumerate(sizes)]
    store = write(tmp_path, [item | {"mel": np.stack([item["mel"]] * 2)} for item in items])
    trim, short, center = tuple(rng.choice([0, 1, 2], 2).tolist()), str(rng.choice(["skip", "pad"])), seed % 5 == 0
    reader = Crops(store, 6, rates=rates, trim=trim, short=short, center=center, pad=-1, extras=["index", *IDS])
    step = math.lcm(*(Fraction(rate).denominator for rate in exact.values()))
    ends = [min(size // exact[name] for name, size in each.items()) - trim[1] for each in sizes]
    first = next(place for place in itertools.count(0, step) if place >= trim[0])
    allowed = [list(range(first, end - 6 + 1, step)) for end in ends]
    kept, seen = [n for n in range(10) if allowed[n] or short == "pad"], set()
    assert (len(reader), reader.skipped) == (len(kept), 10 - len(kept))
    batches = [plain(batch) for batch in Loader(reader, 10, shuffle=False, epochs=3)]
    for batch in [*batches, plain(reader.collate(list(reader)))]:
        assert batch["index"].tolist() == kept
        for at, n in enumerate(kept):
            place = batch["row_ids"][at, 0] if allowed[n] else first
            frames = max(0, min(6, ends[n] - place))
            assert not allowed[n] or place in (allowed[n][(len(allowed[n]) - 1) // 2 :][:1] if center else allowed[n])
            assert batch["row_ids"][at].tolist() == [*range(place, place + frames), *[-1] * (6 - frames)]
            assert batch["item_ids"][at].tolist() == [n] * frames + [-1] * (6 - frames)
            for name, rate in exact.items():
                rows = items[n][name][int(place * rate) :][: int(frames * rate)].tolist()
                found = batch[name][at, 1] if name == "mel" else batch[name][at]
                assert found.tolist() == rows + [-1] * (int(6 * rate) - len(rows))
            seen.add((n, place))
    assert (len(seen) == len(kept)) == center


def test_crops_reach_every_place_between_the_trimmed_ends(tmp_path):
    store = write(tmp_path, [{"mel": np.arange(12), "units": np.arange(6)}] * 100)
    reader = Crops(store, 4, rates={"units": 0.5}, trim=(1, 1))
    assert set(next(iter(Loader(reader, 100)))["mel"][:, 0].tolist()) == {2, 4, 6}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rates": {"wav": 4}}, r"item 1 has 10 rows of 'mel' \(10 frames\) but 52 rows of 'wav' \(13 frames\)"),
        ({}, "item 0 has 10 rows of 'mel' but 51 of 'wav'.*rates="),
        ({"rates": {"wav": 4.1}}, "multiple of 10"),
        ({"rates": {"wave": 4}}, "'wav'"),
        ({"rates": {"wav": 4}, "whole": "wav"}, "names 'wav'"),
        ({"rates": {"wav": 0}}, "above 0"),
        ({"rates": 4}, "by field"),
        ({"trim": 1}, "such as"),
        ({"trim": (1, -1)}, "at least 0"),
    ],
)
def test_what_crops_refuse(tmp_path, options, message):
    store = write(tmp_path, [{"mel": np.ones(10), "wav": np.ones(size)} for size in (51, 52)])
    with pytest.raises(ShardsetError, match=message):
        Crops(store, 4, **options)


def test_activations_lose_each_prompts_first_token(tmp_path):
    states = np.arange(24.0).reshape(2, 3, 4)
    reader = presets.activations(write(tmp_path, [{"activations": each} for each in states]), trim=(1, 0))
    assert reader[:].tolist() == states[:, 1:].reshape(-1, 4).tolist() and reader[2].tolist() == states[1, 1].tolist()


@pytest.mark.parametrize("kind", [Packs, Windows])
def test_an_attention_mask_comes_beside_position_ids_only_by_name(tmp_path, kind):
    store = write(tmp_path, [{"t": [1, 2], "attention_mask": [1, 1]}])
    assert set(kind(store, 2, extras="position_ids")[0]) == {"t", "position_ids"}
    assert set(kind(store, 2, extras="position_ids", rename={"attention_mask": None})[0]) == {"t", "position_ids"}
    assert "attention_mask" in kind(store, 2)[0]
    assert "attention_mask" in kind(store, 2, extras="position_ids", fields=["t", "attention_mask"])[0]


READERS = {
    "rows": lambda store, **options: Rows(store, fields="t", **options),
    "windows": lambda store, **options: Windows(store, 4, fields="t", shift=1, isolate=True, **options),
    "packs": lambda store, **options: Packs(store, 4, fields="t", shift=1, long="split", **options),
    "crops": lambda store, **options: Crops(store, 2, rates={"wav": 1.5}, **options),
}


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("kind", READERS)
def test_resume_at_every_step(tmp_path, kind, mixed):
    store = write(tmp_path, [{"t": 100 * n + np.arange(n), "wav": np.arange(n * 3 // 2)} for n in range(12)])
    reader, other = (READERS[kind](store, trim=trim, extras=IDS) for trim in ((1, 2), (0, 1)))
    reader = Mix([reader, other], [2, 1], 9) if mixed else reader
    assert_resumes_anywhere(lambda: Loader(reader, len(reader) // 6 + 1, rank=1, world_size=2), 7)
    batch = reader[:]
    assert (batch["t"] == 100 * batch["item_ids"] + batch["row_ids"]).equal(batch["row_ids"] >= 0)
    with pytest.raises(ShardsetError, match="trim"):
        Loader(other, 2).load_state_dict(Loader(READERS[kind](store), 2).state_dict())
