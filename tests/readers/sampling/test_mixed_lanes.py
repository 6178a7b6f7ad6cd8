"""A Mix under the order "lanes". A value here is its source's number times 1,000, plus its sample's."""

import itertools
from collections import Counter

import numpy as np
import pytest
from support.batches import assert_resumes_anywhere
from support.datasets import write

from shardset.format import ShardsetError, Store
from shardset.readers import Loader, Mix, Rows, Sampler
from shardset.readers.kinds.laps import bytes_read

SIZES = [240, 96, 7]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    values = (1000 * number + np.arange(size) for number, size in enumerate(SIZES))
    return [Rows(write(tmp_path_factory.mktemp("source"), [{"x": each}]), bare=True) for each in values]


def loader(mix, batch_size=16, **options):
    return Loader(mix, batch_size, **{"order": "lanes", "lanes": 6, "block_size": 8, "threads": 0, **options})


def drawn(batches, steps=None):
    return [value for batch in itertools.islice(batches, steps) for value in batch.tolist()]


def assert_read_in_laps(values, sizes=SIZES):
    for number, size in enumerate(sizes):
        counts = np.bincount([value % 1000 for value in values if value // 1000 == number], minlength=size)
        assert len(counts) == size and counts.max() - counts.min() <= 1


@pytest.mark.parametrize("seed", range(12))
def test_epochs_have_the_counts_of_any_order_and_finish_a_lap_before_the_next(sources, seed):
    rng, values = np.random.default_rng(seed), []
    mix = Mix(sources, rng.integers([1, 0, 0], 9).tolist(), int(rng.integers(1, 300)))
    ours = loader(mix, seed=seed, lanes=int(rng.integers(1, 20)), block_size=[None, 1, 5][seed % 3])
    usual = Loader(mix, 64, threads=0)
    for _ in range(3):
        values += (epoch := drawn(ours))
        assert Counter(value // 1000 for value in epoch) == Counter(value // 1000 for value in drawn(usual))
        assert_read_in_laps(values)


def test_an_epoch_may_be_too_long_for_products_of_64_bits(sources):
    ours = loader(Mix(sources[:2], [3, 1], 24 * 10**11), 24)
    assert Counter(value // 1000 for value in ours.peek(0, 24 * 10**11 - 24).tolist()) == {0: 18, 1: 6}


def test_each_lane_has_the_shares_and_a_batch_has_every_source(sources):
    which = np.reshape(drawn(loader(Mix(sources[:2], [3, 1], 48 * 40), lanes=48)), (40, 48)) // 1000
    assert (which.reshape(10, 4, 48).sum(1) == 1).all() and 4 < which.sum(1).min() <= which.sum(1).max() < 20


@pytest.mark.parametrize("is_nested", [False, True])
def test_ranks_share_no_block(sources, is_nested):
    first = Mix(sources[:1], [1], 240) if is_nested else sources[0]
    mix = Mix([first, sources[1]], [5, 2], 336)
    ranks = [drawn(loader(mix, 5, rank=rank, world_size=3)) for rank in range(3)]
    assert sorted(itertools.chain(*ranks)) == [*range(240), *range(1000, 1096)]
    assert sum(len({value // 8 for value in own}) for own in ranks) == 336 // 8


def test_a_sampler_gives_the_same_by_batch_and_by_sample(sources):
    mix = Mix(sources, [3, 2, 1], 40)
    indices = list(Sampler(mix, 16, order="lanes", lanes=6, block_size=8))
    by_sample = [mix.sample(number, each.drawn_in).item() for each in indices for number in each]
    assert drawn(map(mix.__getitem__, indices)) == by_sample == drawn(loader(mix))


def test_resume_at_every_step_and_at_any_world_size(sources):
    mix = Mix(sources, [3, 2, 1], 50)
    assert_resumes_anywhere(lambda: loader(mix, 7, rank=1, world_size=2, block_size=None), 6)
    stopped = loader(mix, 7)
    values = drawn(stopped, 2)
    for rank in range(4):
        resumed = loader(mix, 3, rank=rank, world_size=4)
        resumed.load_state_dict(stopped.state_dict())
        values += drawn(resumed)
    assert sorted(values) == sorted(drawn(loader(mix)))
    with pytest.raises(ShardsetError, match="6 lanes"):
        Loader(mix, 7).load_state_dict(stopped.state_dict())


def test_a_new_blend_waits_for_the_next_epoch_and_says_so(sources, caplog):
    old, new = Mix(sources[:2], [1, 1], 100), Mix(sources, [8, 1, 1], 150)
    stopped, resumed = loader(old, block_size=None), loader(new, block_size=None, allow_changes=True)
    values = drawn(stopped, 2)
    resumed.load_state_dict(stopped.state_dict())
    assert "in 68 samples" in caplog.text
    values, second = values + drawn(resumed), drawn(resumed)
    assert values == drawn(loader(old, block_size=None))
    assert Counter(value // 1000 for value in second) == {0: 120, 1: 15, 2: 15}
    assert_read_in_laps(values + second)


def test_a_source_that_has_grown_finishes_its_lap_in_its_old_blocks(sources, tmp_path):
    def mixed():
        return loader(Mix([Rows(tmp_path, bare=True), sources[1]], [1, 1], 80), block_size=None, allow_changes=True)

    before = bytes_read(Rows(write(tmp_path, [{"x": np.arange(100)}])))
    stopped, unbroken = mixed(), drawn(itertools.chain(*[mixed()] * 2))
    values = drawn(stopped, 2)
    write(tmp_path, [{"x": np.arange(100, 900)}], append=True)
    (resumed := mixed()).load_state_dict(stopped.state_dict())
    assert values + drawn(resumed) + drawn(resumed) == unbroken
    assert bytes_read(Rows(Store(tmp_path)), items=1) == before == 100
