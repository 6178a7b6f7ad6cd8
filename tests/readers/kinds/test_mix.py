import numpy as np
import pytest
import torch
from support.batches import assert_reads, padded
from support.datasets import write
from torch.utils.data import DataLoader

from shardset.format import UsageError, Writer
from shardset.readers import Crops, Items, Loader, Mix, Packs, Windows
from shardset.readers.sampling import blend
from shardset.readers.sampling.orders import ORDERS


def numbers(path, first, count, **options):
    return Items(write(path / str(first), [{"n": first + n} for n in range(count)]), **options)


def test_shares_are_exact_and_each_source_wraps_into_its_own_next_epoch(tmp_path):
    reader = Mix([numbers(tmp_path, 0, 7), numbers(tmp_path, 1000, 50)], [2, 1], 30, extras="source")
    loader = Loader(reader, 30, shuffle=False)
    epochs = [batch for _ in range(7) for batch in loader]
    for batch in epochs:
        assert torch.equal(batch["source"], (batch["n"] >= 1000).long())
        assert batch["source"].view(10, 3).sum(1).tolist() == [1] * 10
    drawn = torch.cat([batch["n"] for batch in epochs])
    laps = drawn[drawn < 1000].view(20, 7).tolist()
    assert all(sorted(lap) == list(range(7)) for lap in laps) and len(set(map(tuple, laps))) > 15
    assert sorted(drawn[drawn >= 1000][:50].tolist()) == list(range(1000, 1050))


@pytest.mark.parametrize("seed", range(20))
def test_every_stretch_has_the_shares_and_no_source_repeats_before_it_has_run_out(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 90, rng.integers(2, 7))
    weights = rng.choice([0.01, 0.3, 1, 2, 7], len(sizes))
    readers = [numbers(tmp_path, 1000 * n, size, bare=True) for n, size in enumerate(sizes)]
    reader = Mix(readers, weights, int(rng.choice([1, 5, 64, 500])))
    drawn = torch.cat(list(Loader(reader, 50, order=ORDERS[seed % 4], epochs=1000 // len(reader)))).numpy()
    for number, size in enumerate(sizes):
        own = drawn[drawn // 1000 == number]
        assert all(len(set(lap)) == len(lap) for lap in np.split(own, range(size, len(own), size)))
        lead = np.cumsum((drawn // 1000 == number) - weights[number] / weights.sum())
        assert np.abs(lead).max() < 1.5


def test_a_mix_inside_a_mix_is_read_through_as_well(tmp_path):
    inner = Mix([numbers(tmp_path, 0, 10, bare=True), numbers(tmp_path, 100, 10, bare=True)], [1, 1], 1000)
    [drawn] = Loader(Mix([inner, numbers(tmp_path, 200, 20, bare=True)], [1, 1], 40), 40)
    assert len(drawn.unique()) == 40


def test_sources_by_name(tmp_path):
    web, code = numbers(tmp_path, 0, 9), numbers(tmp_path, 100, 9)
    reader = Mix({"web": web, "code": code}, {"code": 1, "web": 3}, 8, extras="source")
    assert (reader.names, reader.counts, reader[:]["source"].sum()) == (["web", "code"], [6, 2], 2)
    for weights, message in (([3, 1], "two dicts"), ({"web": 1}, "a weight"), ({"web": 1, "cod": 1}, "mean 'code'")):
        with pytest.raises(UsageError, match=message):
            Mix({"web": web, "code": code}, weights, 8)


def test_bare_indices_move_on_with_set_epoch(tmp_path):
    reader = Mix([numbers(tmp_path, 0, 20, bare=True)], [1], 10)
    first = reader[:].tolist()
    reader.set_epoch(1)
    assert sorted(first + reader[:].tolist()) == list(range(20))


@pytest.mark.parametrize("sampler", [range(10), [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]], ids=["samples", "batches"])
def test_a_second_epoch_of_plain_indexing_without_set_epoch_warns_once(tmp_path, caplog, sampler):
    told, untold = (Mix([Mix([numbers(tmp_path, first, 20)], [1], 2)], [1], 10) for first in (0, 100))
    for epoch in range(3):
        told.set_epoch(epoch)
        list(DataLoader(told, None, sampler=sampler))
    list(Loader(untold, 5, epochs=3)), list(DataLoader(untold, None, sampler=sampler))
    assert not caplog.text
    list(DataLoader(untold, None, sampler=sampler))
    assert caplog.text.count("mix.set_epoch(epoch)") == 1


def test_sources_of_different_widths_and_shapes_share_a_batch(tmp_path):
    items = [{"x": np.full((1, 3, 2), 7), "s": "a"}, {"x": np.full((2, 1, 2), -(2**40))}]
    extra = {"x": np.zeros((3, 2, 2), int), "s": "b"}
    options = {"items": [0], "pad": {"x": 5, "s": ""}, "extras": "x.length"}
    reader = Mix([Items(write(tmp_path / str(n), [i, extra]), **options) for n, i in enumerate(items)], [1, 1], 2)
    wanted = {"x": padded([i["x"] for i in items], (2, 3, 2), 5), "s": ["a", ""], "x.length": np.array([1, 2])}
    reader.set_epoch(0)
    assert_reads(reader, [1, 0], wanted)


def test_windows_and_packs_mix(tmp_path):
    extras = ["position_ids", "cu_seqlens"]
    windows = Windows(write(tmp_path / "w", [{"t": [1]}, {"t": [2, 3, 4]}]), 4, extras=extras)
    packed = Packs(write(tmp_path / "p", [{"t": [500, 600]}, {"t": [700]}]), 4, extras=extras)
    wanted = {
        "t": np.array([[1, 2, 3, 4], [500, 600, 700, 0], [1, 2, 3, 4]]),
        "position_ids": np.array([[0, 0, 1, 2], [0, 1, 0, 0], [0, 0, 1, 2]]),
        "cu_seqlens": np.array([0, 1, 4, 6, 7, 8, 9, 12], np.int32),
    }
    reader = Mix([windows, packed], [1, 1], 4)
    reader.set_epoch(0)
    assert_reads(reader, [1, 0, 3], wanted)


@pytest.mark.parametrize(
    ("length", "wanted"), [(lambda part: 3, [[0] * 4, [5, 6, 7, 8]]), (5, [[0] * 5, [5, 6, 7, 8, 0]])]
)
def test_each_source_keeps_its_own_length(tmp_path, length, wanted):
    with Writer(tmp_path / "a") as writer:
        writer.part("only")
        writer.add({"x": np.zeros(0, int)})
    reader = Mix([Items(tmp_path / "a", length=length), Items(write(tmp_path / "b", [{"x": [5, 6, 7, 8]}]))], [1, 1], 2)
    reader.set_epoch(0)
    assert_reads(reader, [1, 0], {"x": np.array(wanted)})


def test_sources_whose_values_mean_different_things_are_refused(tmp_path):
    text, listed = write(tmp_path / "a", [{"s": "a", "t": [1]}]), write(tmp_path / "b", [{"s": ["a"], "t": [1]}])
    with pytest.raises(UsageError, match="the kind json"):
        Mix([Items(text), Items(listed)], [1, 1], 2)
    with pytest.raises(UsageError, match="the length"):
        Mix([Packs(text, length, extras="cu_seqlens") for length in (4, 8)], [1, 1], 2)


def test_an_item_that_repeats_is_cropped_anew(tmp_path):
    [batch] = Loader(Mix([Crops(write(tmp_path, [{"t": np.arange(9999)}]), 1, bare=True)], [1], 20), 20)
    assert len(batch.unique()) > 15


def test_scaling_is_exact_past_64_bits():
    values = np.random.default_rng(0).integers(0, 10**15, 1000)
    found = blend._scale(values, 333_333_333_333_331, 10**15 + 7)
    assert list(zip(*found, strict=True)) == [divmod(v * 333_333_333_333_331, 10**15 + 7) for v in values.tolist()]


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"rename": {"n": "m"}}, [1, 1], "has the keys"),
        ({"dtype": "int32"}, [1, 1], "the dtype int32"),
        ({"pad": 3}, [1, 1], "the padding"),
        ({"items": []}, [1, 1], "no samples"),
        ({}, [1], "a weight"),
        ({}, [2, -1], "a weight"),
        ({}, ["1", "1"], "a weight"),
    ],
)
def test_readers_that_cannot_share_a_batch(tmp_path, options, weights, message):
    with pytest.raises(UsageError, match=message):
        Mix([numbers(tmp_path, 0, 2), numbers(tmp_path, 9, 2, **options)], weights, 4)
