"""Weighted draws against plain counts, and `peek` against the loop."""

import itertools
import json

import numpy as np
import pytest
import torch
from support.batches import assert_resumes_anywhere, plain
from support.datasets import assert_same, write
from torch.utils.data import DataLoader

from shardset.format import ShardsetError, UsageError, Writer
from shardset.readers import Crops, Items, Loader, Mix, Packs, Rows, Sampler, Windows

COUNT = 300
SPEAKERS = np.random.default_rng(0).zipf(1.6, COUNT) % 20


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    items = [{"x": 100 * n + np.arange(4 + n % 50), "speaker": s, "name": f"s{s}"} for n, s in enumerate(SPEAKERS)]
    return write(tmp_path_factory.mktemp("set"), items)


def counts(sampler, size=COUNT):
    return np.bincount(np.concatenate(list(sampler)), minlength=size)


@pytest.mark.parametrize("seed", range(16))
def test_over_the_epochs_each_item_gets_its_share(store, seed):
    rng = np.random.default_rng(seed)
    weights = [rng.random(COUNT), rng.lognormal(0, 3, COUNT), 0.7 ** np.arange(COUNT), np.ones(COUNT)][seed % 4]
    weights[rng.integers(COUNT, size=20)] = 0
    samples = [7, 101, COUNT, 2000][seed // 4]
    sampler, total = Sampler(Items(store), 512, weights=weights, samples=samples, seed=seed), np.zeros(COUNT)
    for epoch in range(1, 60):
        total += counts(sampler)
        assert total.sum() == epoch * samples and not total[weights == 0].any()
        assert np.abs(total - epoch * samples * weights / weights.sum()).max() < 2


def test_a_far_epoch_is_reached_at_once_and_equal_weights_give_each_item_once(store):
    sampler = Sampler(Items(store), 64, weights=torch.full((COUNT,), 0.1, dtype=torch.bfloat16))
    sampler.seek(10**9)
    assert counts(sampler).tolist() == [1] * COUNT


def test_a_short_epoch_favours_neither_heavy_items_nor_any_one_seeds(tmp_path):
    with Writer(tmp_path) as writer:
        writer.extend({"n": np.arange(20_000)})
    weights = np.random.default_rng(0).uniform(1, 9, 20_000)
    drawn = [counts(Sampler(Items(tmp_path), 99, weights=weights, samples=500, seed=seed), 20_000) for seed in (0, 1)]
    assert drawn[0][weights < 5].sum() == pytest.approx(500 * weights[weights < 5].sum() / weights.sum(), abs=3)
    assert (drawn[0] * drawn[1]).sum() < 50


@pytest.mark.parametrize("field", ["speaker", "name"])
@pytest.mark.parametrize("samples", [60, 3000])
def test_balance_weighs_each_value_equally(store, field, samples):
    by_speaker = np.bincount(SPEAKERS, counts(Sampler(Items(store), 64, balance=field, samples=samples)))
    assert np.abs(by_speaker[np.unique(SPEAKERS)] - samples / len(set(SPEAKERS))).max() < 2.5


def test_weights_are_by_the_stores_items_and_hold_within_each_balanced_value(store):
    reader, weights = Crops(store, 30, fields="x", items=range(100, 300)), store.lengths("x")
    items = np.array([n for n in range(100, 300) if weights[n] >= 30])
    within = weights[items] / np.bincount(SPEAKERS[items], weights[items])[SPEAKERS[items]]
    found = counts(Sampler(reader, 999, weights=weights, balance="speaker", samples=10_000), len(items))
    assert np.abs(found - 10_000 * within / within.sum()).max() < 2


def test_each_repeat_gets_its_own_crop_the_same_under_any_batching(tmp_path):
    reader, options = Crops(write(tmp_path, [{"t": np.arange(10**6)}] * 2), 1, bare=True), {"weights": [1, 0]}
    places = torch.cat(list(Loader(reader, 7, samples=100, **options)))
    stock = DataLoader(reader, sampler=Sampler(reader, 30, samples=100, **options), batch_size=None)
    assert len(places.unique()) > 97 and torch.cat(list(stock)).equal(places)


@pytest.mark.parametrize("options", [{}, {"rank": 1, "world_size": 3}, {"order": "blocks"}, {"shuffle": False}])
def test_resume_at_every_step(store, options):
    reader = Crops(store, 3, items=range(9))
    assert_resumes_anywhere(lambda: Loader(reader, 4, weights=store.lengths("x"), samples=23, **options), 9)


def test_weights_with_a_budget_over_ranks(store):
    reader, options = Items(store), {"weights": store.lengths("x"), "samples": 700, "max_rows": {"x": 200}}
    samplers = [Sampler(reader, rank=rank, world_size=3, even=False, **options) for rank in range(3)]
    batches = list(itertools.chain(*samplers))
    assert all(len(batch) * store.lengths("x")[batch].max() <= 200 for batch in batches)
    assert counts(batches).tolist() == counts(Sampler(reader, 9, weights=store.lengths("x"), samples=700)).tolist()
    assert_resumes_anywhere(lambda: Loader(reader, **options | {"samples": 12}), 6)


@pytest.mark.parametrize("change", [{"weights": np.arange(COUNT)}, {"samples": 5}, {"balance": "speaker"}])
def test_a_state_of_other_weights_is_refused(store, change):
    state = Sampler(Items(store), 4, weights=np.ones(COUNT)).state_dict()
    with pytest.raises(ShardsetError, match="another run"):
        Sampler(Items(store), 4, **{"weights": np.ones(COUNT)} | change).load_state_dict(state)


@pytest.mark.parametrize("option", [{"weights": np.ones(COUNT)}, {"balance": "speaker"}, {"samples": 5}])
def test_other_readers_are_sent_to_mix(store, option):
    for reader in (Rows(store), Windows(store, 4), Packs(store, 64), Mix([Items(store)], [1], 9), range(COUNT)):
        with pytest.raises(UsageError, match="give it a reader for each share"):
            Sampler(reader, 4, **option)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.ones(10)}, "each of the store's 300 items"),
        ({"weights": "x"}, "each of the store's 300 items"),
        ({"weights": np.arange(COUNT) - 1}, "item 0 has the weight -1"),
        ({"weights": np.full(COUNT, np.nan)}, "item 0 has the weight nan"),
        ({"weights": np.arange(COUNT) > 10}, "none of the 10 samples"),
        ({"balance": "speakers"}, "'speaker'"),
        ({"samples": 0}, "at least 1"),
    ],
)
def test_bad_weights(store, options, message):
    with pytest.raises(ShardsetError, match=message):
        Loader(Items(store, items=range(10)), 4, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 5},
        {"batch_size": 4, "rank": 1, "world_size": 2, "steps_multiple_of": 4},
        {"batch_size": 4, "steps_multiple_of": 3, "drop_last": True},
        {"batch_size": 5, "balance": "speaker", "threads": 0},
        {"batch_size": 5, "augment": lambda batch, generator: batch | {"noise": torch.rand(2, generator=generator)}},
        {"batch_size": 9, "transform": lambda batch: batch["x"]},
    ],
)
def test_peek_gives_the_batch_of_any_step_and_moves_nothing(store, options):
    loader, untouched = (Loader(Crops(store, 3, items=range(43)), epochs=2, **options) for _ in range(2))
    place, steps = (0, 0), {}
    for batch in loader:
        steps[place], place = plain(batch), (loader.epoch, loader.position)
        loader.peek(7, 3)
    assert_same(list(steps.values()), list(map(plain, untouched)))
    for place, batch in steps.items():
        assert_same(plain(loader.peek(*place)), batch)
    assert loader.state_dict() == untouched.state_dict()


def test_peek_counts_an_epochs_last_steps_from_where_it_was_resumed(store):
    before, resumed = (Sampler(Items(store), size, steps_multiple_of=4) for size in (7, 30))
    list(itertools.islice(before, 5))
    resumed.load_state_dict(before.state_dict())
    steps = [(batch.tolist(), resumed.position) for batch in resumed]
    assert [resumed.peek(0, position).tolist() for _, position in steps[:-1]] == [batch for batch, _ in steps[1:]]


def test_peek_at_budget_batches_of_a_sampler(store):
    sampler = Sampler(Items(store), max_rows={"x": 900})
    steps = [(sampler.position, batch.tolist()) for batch in sampler]
    assert [sampler.peek(0, position).tolist() for position, _ in steps[:-1]] == [batch for _, batch in steps[1:]]
    with pytest.raises(UsageError, match="no position 301"):
        sampler.peek(0, 301)
    with pytest.raises(UsageError, match="no step from position 299"):
        Sampler(Items(store), 7, drop_last=True).peek(0, 299)


def test_peek_does_not_invent_the_steps_before_a_change_of_blend(store):
    readers = [Items(store, items=range(first, first + 50)) for first in (0, 50)]
    before = Sampler(Mix(readers, [1, 1], 40), 4)
    list(itertools.islice(before, 3))
    state = before.state_dict()
    for _ in range(2):
        after = Loader(Mix(readers, [1, 3], 40), 4, allow_changes=True)
        after.load_state_dict(json.loads(json.dumps(state)))
        assert_same(plain(after.peek(0, 12)), plain(next(iter(after))))
        with pytest.raises(UsageError, match="before epoch 0, position 12"):
            after.peek(0, 8)
        state = after.state_dict()
