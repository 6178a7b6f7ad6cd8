"""One sample at a time, and the lists of samples that a DataLoader hands to its collate_fn."""

import copy
import json
import operator

import numpy as np
import pytest
import torch
from support.batches import plain
from support.datasets import assert_same, write
from torch.utils.data import ConcatDataset, DataLoader, default_collate

from shardset.readers import Crops, Items, Mix, Packs, Rows, Windows
from shardset.readers.sampling.epoch import Epoch
from shardset.readers.sampling.indices import Indices


def random_reader(rng, path):
    def maybe(**options):
        return {name: value for name, value in options.items() if rng.random() < 0.5}

    def some(*extras):
        return [extra for extra in extras if rng.random() < 0.5]

    lengths = rng.integers(1, 12, 14)
    items = [{"x": rng.integers(0, 300, n), "y": rng.random((n, 2), np.float32)} for n in lengths]
    store, length = write(path, items, shard_size=int(rng.choice([40, 2**20]))), int(rng.integers(2, 7))
    common = maybe(items=rng.permutation(14)[:9].tolist(), pad=7, dtype={"x": torch.int32, "y": torch.float64})
    plain_extras, segments = some("mask", "length", "index"), some("position_ids", "segment_ids", "cu_seqlens")
    makers = [
        lambda: Items(
            store, extras=plain_extras, truncate=True, **maybe(length=length, multiple=4, side="left"), **common
        ),
        lambda: Rows(store, extras=some("index"), **common),
        lambda: Crops(store, length, extras=plain_extras, **maybe(center=True, short="pad"), **common),
        lambda: Packs(store, 12, extras=plain_extras + segments, **maybe(shift=1), **common),
        lambda: Windows(
            store,
            length,
            extras=plain_extras + segments,
            tail=str(rng.choice(["drop", "pad", "overlap"])),
            **maybe(step=2, shift=1),
            **common,
        ),
    ]
    reader = makers[rng.integers(len(makers))]()
    for _ in range(rng.integers(3)):
        reader = Mix([reader, reader], rng.integers(1, 5, 2).tolist(), 23)
    return reader


@pytest.mark.parametrize("seed", range(150))
def test_single_samples_are_those_of_a_batch(tmp_path, seed):
    rng = np.random.default_rng(seed)
    reader, epoch = random_reader(rng, tmp_path), Epoch(seed, int(rng.integers(5)))
    indices = Indices(rng.permutation(len(reader))[:9], epoch, False)
    singles = [reader.sample(number, epoch) for number in np.asarray(indices).tolist()]
    assert_same(plain(reader.collate(singles)), plain(reader[indices]))
    for single, cut in zip(singles, reader.__getitems__(indices), strict=True):
        assert_same(plain(single), plain({key: value.clone() for key, value in cut.items()}))


@pytest.fixture
def store(tmp_path):
    return write(tmp_path, [{"x": np.arange(n, 2 * n + 1), "n": n} for n in range(4)])


EDITS = {
    "write": lambda samples, at: samples[at]["x"].add_(100),
    "replace": lambda samples, at: samples[at].update(x=torch.tensor([5, 6, 7, 8, 9])),
    "reshape in place": lambda samples, at: samples[at]["x"].resize_(1),
    "drop": lambda samples, at: samples.pop(at),
    "swap": lambda samples, at: samples.__setitem__(at, samples[3]),
    "reverse": lambda samples, at: samples.reverse(),
    "sort": lambda samples, at: samples.sort(key=lambda sample: -sample["n"]),
}


@pytest.mark.parametrize("at", [0, 2])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_collate_fns_edits_are_honoured(store, edit, at):
    reader = Items(store, extras="x.length")

    def collate(samples):
        edit(samples, at)
        return plain(default_collate(samples))

    assert_same(next(iter(DataLoader(reader, 4, collate_fn=collate))), collate(list(reader)))


@pytest.mark.parametrize("use", [list, tuple, copy.copy, copy.deepcopy, lambda samples: operator.add([], samples)])
def test_the_samples_are_a_real_list(store, use):
    samples = Items(store).__getitems__([2, 1])
    assert isinstance(samples, list) and len(samples) == 2
    assert [sample["x"].tolist() for sample in use(samples)] == [[2, 3, 4], [1, 2]]


def test_code_in_c_finds_the_samples_too(tmp_path):
    store = write(tmp_path, [{"x": [n, n], "t": "ab"[n]} for n in range(2)])

    def samples(field):
        return Items(store, fields=field, bare=True).__getitems__([1, 0])

    assert torch.cat(samples("x")).tolist() == [1, 1, 0, 0]
    assert torch.stack(samples("x"), 1).tolist() == [[1, 0], [1, 0]]
    assert torch.nn.utils.rnn.pad_sequence(samples("x"), batch_first=True).tolist() == [[1, 1], [0, 0]]
    assert np.array(samples("x")).tolist() == np.stack(samples("x")).tolist() == [[1, 1], [0, 0]]
    assert json.dumps(samples("t")) == '["b", "a"]'


@pytest.mark.parametrize("bare", [False, True])
def test_untouched_samples_are_not_copied_again(store, bare):
    samples = Windows(store, 2, fields="x", bare=bare).__getitems__([3, 1])
    first, batch = samples[0], default_collate(samples)
    assert (first if bare else first["x"]).data_ptr() == (batch if bare else batch["x"]).data_ptr()


def test_under_a_concat_dataset(store):
    reader = Items(store, pad=-1)
    [batch] = DataLoader(ConcatDataset([reader, reader]), 8)
    assert_same(plain(batch), plain(reader[[0, 1, 2, 3] * 2]))
