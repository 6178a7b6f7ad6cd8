"""Readers and Sampler under the stock DataLoader."""

import itertools

import numpy as np
import pytest
import torch
from support.batches import plain, run
from support.datasets import assert_same, write
from torch.utils.data import DataLoader, IterableDataset

from shardset.format import UsageError
from shardset.readers import Crops, Items, Loader, Sampler

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded")
WORKERS = [{}, *({"num_workers": 2, "multiprocessing_context": method} for method in ("fork", "spawn"))]


@pytest.fixture
def store(tmp_path):
    return write(tmp_path, [{"x": np.arange(20 + n), "n": n} for n in range(30)])


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_by_batch_equals_the_loader_crops_included(store, workers):
    reader = Crops(store, 4)
    stock = DataLoader(reader, sampler=Sampler(reader, 4), batch_size=None, persistent_workers=bool(workers), **workers)
    assert_same(run(stock, 2 * len(stock)), run(Loader(reader, 4), 16))


def test_as_a_batch_sampler(store):
    reader = Crops(store, 4)
    assert_same(run(DataLoader(reader, batch_sampler=Sampler(reader, 4)), 16), run(Loader(reader, 4), 16))


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_by_single_samples_pads_with_no_collate_fn(store, workers):
    reader = Items(store, pad=-1, extras="x.mask")
    batches = list(DataLoader(reader, 4, shuffle=True, **workers))
    assert sorted(torch.cat([batch["n"] for batch in batches]).tolist()) == list(range(30))
    assert_same([plain(batch) for batch in batches], [plain(reader[batch["n"]]) for batch in batches])


def test_a_collate_fn_may_change_the_samples(store):
    def collate(batch):
        for sample in batch:
            sample.update(x=sample["x"][:3], n=sample["n"] / 2, new=1)
        return torch.utils.data.default_collate(batch)

    batch = next(iter(DataLoader(Items(store), 2, collate_fn=collate)))
    assert {k: v.tolist() for k, v in batch.items()} == {"x": [[0, 1, 2]] * 2, "n": [0, 0.5], "new": [1, 1]}


@pytest.mark.parametrize("stop", [2, 7])
def test_workers_that_run_ahead_cannot_make_a_state_skip(store, stop):
    reader = Items(store)
    sampler = Sampler(reader, 4)
    stock = DataLoader(reader, sampler=sampler, batch_size=None, num_workers=2, multiprocessing_context="fork")
    before = run(stock, stop)
    with pytest.raises(UsageError, match="batches_consumed"):
        sampler.state_dict()
    sampler.load_state_dict(sampler.state_dict(batches_consumed=stop))
    assert_same(before + run(stock, 8 - stop), run(Loader(reader, 4), 8))


def test_carrying_on_after_a_break_under_workers_is_refused(store):
    reader = Items(store)
    sampler = Sampler(reader, 2)
    stock = DataLoader(reader, sampler=sampler, batch_size=None, num_workers=1, multiprocessing_context="fork")
    run(stock, 2)
    with pytest.raises(UsageError, match="run ahead"):
        next(iter(sampler))
    sampler.set_epoch(0)
    assert len(list(stock)) == 15


def test_a_subclass_is_never_bypassed(store):
    class Doubling:
        def __getitem__(self, index):
            return super().__getitem__(index)["n"] * 2

    class Doubled(Doubling, Items):
        pass

    assert next(iter(DataLoader(Doubled(store), 3))).tolist() == [0, 2, 4]
    with pytest.raises(UsageError, match="transform="):
        Loader(Doubled(store), 3)


def test_a_sampler_of_batches_is_not_batched_again(store):
    reader = Items(store)
    with pytest.raises(UsageError, match="batch_size=None"):
        next(iter(DataLoader(reader, sampler=Sampler(reader, 4))))


def test_workers_may_not_each_run_a_whole_loader(store):
    class Wrapped(IterableDataset):
        def __iter__(self):
            return iter(Loader(Items(store), 4))

    with pytest.raises(UsageError, match="Every DataLoader worker"):
        list(itertools.islice(DataLoader(Wrapped(), batch_size=None, num_workers=1, multiprocessing_context="fork"), 1))
